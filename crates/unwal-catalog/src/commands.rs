//! Places an open transaction's earlier writes by their command ids.
//!
//! A rewrite of a catalog moves every tuple, so that the records from before it no longer lead to
//! them. But it copies each header, which names the command that wrote the tuple, and the WAL says
//! where each command first changed a catalog.

use rustc_hash::FxHashMap;
use unwal_core::Lsn;
use unwal_wal::records::NewCid;

use crate::pages::Place;

/// `t_cid` of a tuple's header.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum CommandId {
    /// The tuple was made by redo, and the WAL does not have its header.
    Unknown,
    /// The last command that wrote to the tuple.
    Plain(u32),
    /// A number for a pair: one transaction both made and removed it.
    Combo(u32),
}

/// What the WAL has said of one top-level transaction's commands.
#[derive(Debug, Default)]
pub(crate) struct Commands {
    starts: FxHashMap<u32, Lsn>,
    /// The two commands of each combo id.
    pairs: FxHashMap<u32, (u32, u32)>,
    /// The command that made each tuple which the transaction removed again.
    creators: FxHashMap<Place, u32>,
    /// Recovery sets the ids of the tuples that it replays to zero. Only a prepared transaction lives to see that.
    pub(crate) may_be_replayed: bool,
}

impl Commands {
    pub(crate) fn note(&mut self, logged: &NewCid, place: Place, lsn: Lsn) {
        if let Some(command) = logged.cmax.or(logged.cmin) {
            self.starts.entry(command).or_insert(lsn);
        }
        if let (Some(combo), Some(cmin), Some(cmax)) = (logged.combo, logged.cmin, logged.cmax) {
            self.pairs.insert(combo, (cmin, cmax));
            self.creators.insert(place, cmin);
        }
    }

    /// Where the command began that added or removed the tuple at `place`.
    pub(crate) fn start_of(&self, id: CommandId, place: Place, adds: bool) -> Option<Lsn> {
        let command = match (self.creators.get(&place).filter(|_| adds), id) {
            (Some(&creator), _) => creator,
            (None, CommandId::Plain(0)) if self.may_be_replayed => return None,
            (None, CommandId::Plain(command)) => command,
            (None, CommandId::Combo(combo)) => {
                self.pairs.get(&combo).map(|pair| if adds { pair.0 } else { pair.1 })?
            }
            (None, CommandId::Unknown) => return None,
        };
        self.starts.get(&command).copied()
    }
}

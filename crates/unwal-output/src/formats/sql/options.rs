//! The options of `sql`.

use crate::formats::options::{INVALID_PARAMETER_VALUE, OptionError, PluginOption};

const PLUGIN: &str = "sql";
const NAMES: &[&str] = &["undo", "sequences", "triggers", "check-rows", "ignore-ddl", "psql"];
const UNDO_NAMES: &[&str] = &["triggers", "ignore-ddl", "psql"];

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Options {
    pub(super) undo: bool,
    pub(super) sequences: bool,
    /// The target's triggers and foreign keys stay in force.
    pub(super) triggers: bool,
    /// psql stops at an `UPDATE` or `DELETE` that finds no row.
    pub(super) check_rows: bool,
    /// The user handles every schema change, so none is a reason to fail.
    pub(super) ignore_ddl: bool,
    /// The script may hold psql's own commands.
    pub(super) psql: bool,
}

impl Options {
    /// Parses the options of what is known to be an undo.
    pub(super) fn parse_undo(given: &[PluginOption]) -> Result<Options, OptionError> {
        if let Some(option) = given.iter().find(|option| !UNDO_NAMES.contains(&option.name.as_str())) {
            return Err(option.unknown("undo", UNDO_NAMES));
        }
        Ok(Options { undo: true, ..Options::parse(given)? })
    }

    pub(super) fn parse(given: &[PluginOption]) -> Result<Options, OptionError> {
        let mut flags = [None; NAMES.len()];
        for option in given {
            let index = NAMES.iter().position(|name| *name == option.name);
            let index = index.ok_or_else(|| option.unknown(PLUGIN, NAMES))?;
            flags[index] = option.flag()?.or(Some(true));
        }
        let [undo, sequences, triggers, check_rows, ignore_ddl, psql] = flags;
        let psql = psql.unwrap_or(true);
        let options = Options {
            undo: undo.unwrap_or(false),
            sequences: sequences.unwrap_or(false),
            triggers: triggers.unwrap_or(false),
            check_rows: check_rows.unwrap_or(psql),
            ignore_ddl: ignore_ddl.unwrap_or(false),
            psql,
        };
        let reason = if options.undo && options.sequences {
            "undo does not set sequences back, since their values may be in use; leave out sequences"
        } else if options.check_rows && !psql && !options.undo {
            "check-rows needs a command of psql's; leave out check-rows or psql=off"
        } else {
            return Ok(options);
        };
        Err(OptionError::Refused { plugin: PLUGIN, reason: reason.into(), sqlstate: INVALID_PARAMETER_VALUE })
    }
}

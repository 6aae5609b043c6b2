//! A script on a real server, and requests that both decoders must answer with the very same bytes.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;
use unwal_testkit::{Cluster, Lsn, Profile, Server, scratch};

use crate::support::{Outcome, Run, catalog, decode};

pub(crate) struct Scenario {
    pub(crate) cluster: Cluster,
    catalog: PathBuf,
    _home: TempDir,
}

pub(crate) fn pgoutput(options: &[(&'static str, &'static str)]) -> Profile {
    Profile { plugin: "pgoutput", binary: true, ..Profile::test_decoding("pgoutput", options) }
}

impl Scenario {
    /// Runs `setup` and saves the catalog. Each plugin gets a slot of its name, and one with `_2pc` added.
    pub(crate) fn new(server: &Server, setup: &str) -> Scenario {
        let (cluster, home) = (Cluster::new(server), scratch());
        let (backup, file) = (home.path().join("backup"), home.path().join("app.catalog"));
        cluster.psql(setup);
        cluster.base_backup(&backup);
        catalog(&backup, &file).run().succeeds();
        for plugin in ["test_decoding", "pgoutput"] {
            cluster.create_slot(plugin, plugin);
            if server.version() >= 14 {
                cluster.psql(&format!(
                    "SELECT pg_create_logical_replication_slot('{plugin}_2pc', '{plugin}', false, true)"
                ));
            }
        }
        Scenario { cluster, catalog: file, _home: home }
    }

    pub(crate) fn catalog(&self) -> &Path {
        &self.catalog
    }

    /// `unwal decode` with no options.
    pub(crate) fn command(&self) -> Command {
        decode(&self.cluster.wal(), &self.catalog)
    }

    /// `unwal decode` of everything so far.
    pub(crate) fn decode(&self, profile: &Profile) -> (Command, Lsn) {
        let (mut command, end) = (decode(&self.cluster.wal(), &self.catalog), self.cluster.switch_wal());
        command.args(profile.arguments()).args(["--endpos", &end.to_string()]);
        (command, end)
    }

    /// Asserts that unwal, with `arguments` added, prints what `slot` delivers, and that this is something.
    #[track_caller]
    pub(crate) fn compare(&self, slot: &str, profile: &Profile, arguments: &[&str]) -> Outcome {
        let (mut command, end) = self.decode(profile);
        let (expected, outcome) = (self.cluster.peek(slot, profile, end), command.args(arguments).run());
        assert!(!expected.is_empty());
        outcome.succeeds().prints(&expected);
        outcome
    }
}

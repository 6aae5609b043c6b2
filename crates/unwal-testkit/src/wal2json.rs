//! The real wal2json: Debian's module, loaded into whichever server has its major version.

use std::io::{self, Write};
use std::path::Path;
use std::{env, fs};

use crate::files::OrPanic;
use crate::{Cluster, Config, Profile, Server};

const VERSION: u32 = 15;
const FOLDER: &str = "/usr/lib/postgresql/15/lib";

/// A server that can load wal2json.
#[derive(Debug)]
pub struct Wal2Json {
    server: Server,
}

impl Wal2Json {
    /// If the module or its server is missing, that is said on the terminal, or is a panic when `CI=true`.
    pub fn find() -> Option<Wal2Json> {
        let server = Server::find(VERSION).filter(|_| Path::new(FOLDER).join("wal2json.so").exists());
        if server.is_none() {
            let lack = format!("it needs PostgreSQL {VERSION} and the package postgresql-{VERSION}-wal2json");
            assert!(env::var("CI").as_deref() != Ok("true"), "wal2json: {lack}");
            // Unlike `eprintln!`, this is not swallowed when the test passes.
            let _ = writeln!(io::stderr(), "wal2json: left out, since {lack}");
        }
        server.map(|server| Wal2Json { server })
    }

    /// Makes and starts a cluster in which slots can use it.
    pub fn cluster(&self, mut config: Config) -> Cluster {
        config.settings.push(format!("dynamic_library_path='$libdir:{FOLDER}'"));
        let mut cluster = Cluster::with_config(&self.server, &config);
        // Recent minor versions load only the plugins on a list, and older ones refuse the setting.
        let file = cluster.data().join("postgresql.conf");
        if fs::read_to_string(&file).or_panic(&file).contains("output_plugin_libraries") {
            cluster.configure("output_plugin_libraries='wal2json, pgoutput, test_decoding'");
            cluster.restart();
        }
        cluster
    }

    /// wal2json with the given options.
    pub fn profile(options: &[(&'static str, &'static str)]) -> Profile {
        Profile { plugin: "wal2json", ..Profile::test_decoding("wal2json", options) }
    }
}

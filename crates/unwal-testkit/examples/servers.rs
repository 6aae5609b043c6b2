//! Says which PostgreSQL servers the tests will use. With `--require-all`, a missing version is a failure.

use std::process::ExitCode;

use unwal_testkit::{Server, VERSIONS};

fn main() -> ExitCode {
    let servers = Server::all();
    for version in VERSIONS {
        match servers.iter().find(|server| server.version() == version) {
            Some(server) => println!("PostgreSQL {version}: {}", server.bin().display()),
            None => println!("PostgreSQL {version}: left out"),
        }
    }
    for extension in ["vector", "postgis"] {
        if let Some(server) = Server::with_extension(extension) {
            println!("{extension}: {}", server.bin().display());
        }
    }
    if servers.len() < VERSIONS.len() && std::env::args().any(|argument| argument == "--require-all") {
        eprintln!("every version is required");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

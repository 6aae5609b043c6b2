//! Every case in `testdata/cases`, on every installed server, under every profile.
//!
//! Those of rows and DDL are also decoded with a catalog that was made after they ran.

use std::path::Path;

use unwal_testkit::{Case, Cluster, Profile, Recording, Server, check_each};

use crate::support::{Fixture, Run, catalog, unwal};

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn every_case_decodes_as_on_the_server() {
    let filter = std::env::var("UNWAL_CASES").unwrap_or_default();
    let cases = Case::all();
    let chosen = cases.iter().filter(|case| filter.split(',').any(|part| case.name().contains(part)));
    let jobs = chosen.flat_map(|case| {
        let servers = Server::for_test(case.name(), |version| case.runs_on(version)).into_iter();
        servers.map(move |server| (format!("{} on {}", case.name(), server.version()), (case, server)))
    });
    check_each(jobs, |(case, server)| {
        let profiles = case.profiles(Profile::all(server.version()));
        let is_rewound = ["rows/", "ddl/"].iter().any(|folder| case.name().starts_with(folder));
        let fixture = Fixture::new(Recording::make_then(server, case, &profiles, |cluster, folder| {
            if is_rewound {
                save_later_catalog(cluster, &folder.join(LATER));
            }
        }));
        let shows_something = profiles.iter().any(|profile| !fixture.recording.expected(profile).is_empty());
        assert!(shows_something, "the server decoded nothing");
        fixture.compare(&profiles);
        for profile in profiles.iter().filter(|profile| ["text-binary", "pgoutput"].contains(&profile.name)) {
            fixture.compare_lines(profile);
        }
        if is_rewound {
            let later = Fixture { catalog: fixture.recording.path().join(LATER), ..fixture };
            compare_rewound(&later, case, profiles);
        }
    });
}

/// The file of the catalog that is made after a case has run.
const LATER: &str = "later.catalog";

/// The cases that a later catalog cannot be wound back through, and what the refusal says.
const REFUSED: &[(&str, &str)] = &[
    ("ddl/catalog_rewrite", "was rewritten"),
    ("ddl/catalog_toast", "was rewritten"),
    ("ddl/catalog_truncation", "full_page_writes"),
    ("ddl/cluster_in_transaction", "was rewritten"),
    ("ddl/database_moved", "for every table"),
    ("ddl/file_numbers_used_again", "was rewritten"),
    ("ddl/no_page_images", "full_page_writes"),
];

fn save_later_catalog(cluster: &Cluster, file: &Path) {
    // A capture would refuse the one, and wait for the other.
    let needs_backup =
        "SELECT NOT current_setting('full_page_writes')::bool OR EXISTS (TABLE pg_prepared_xacts)";
    if cluster.value(needs_backup) == "t" {
        let backup = file.with_extension("backup");
        cluster.base_backup(&backup);
        catalog(&backup, file).run().succeeds();
    } else {
        unwal().args(["catalog", "-d", &cluster.conninfo(), "-f"]).arg(file).run().succeeds();
        cluster.switch_wal();
    }
}

fn compare_rewound(later: &Fixture, case: &Case, mut profiles: Vec<Profile>) {
    if let Some((_, reason)) = REFUSED.iter().find(|(name, _)| *name == case.name()) {
        let start = later.recording.start().to_string();
        later.decode().args(["--startpos", &start]).run().fails(1).says(reason).prints(b"");
        return;
    }
    profiles.retain(|profile| ["text", "pgoutput"].contains(&profile.name));
    assert!(!profiles.is_empty());
    later.compare(&profiles);
}

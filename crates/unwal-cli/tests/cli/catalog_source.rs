//! Which folders a catalog can be read from.

use unwal_testkit::{Cluster, Profile, Recording, Server, scratch};

use crate::support::{NEWEST, Run, catalog, decode, each_server, unwal};

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn a_stopped_cluster_gives_a_catalog_for_the_wal_after_its_restart() {
    each_server(|server| {
        let home = scratch();
        let file = home.path().join("app.catalog");
        let mut cluster = Cluster::new(server);
        cluster.psql("CREATE TABLE events (id int); INSERT INTO events VALUES (1)");
        cluster.psql("BEGIN; ALTER TABLE events RENAME id TO rolled_back; ROLLBACK");
        cluster.create_slot("slot", "test_decoding");
        cluster.stop();
        catalog(&cluster.data(), &file).run().succeeds();

        cluster.start();
        cluster.psql(
            "INSERT INTO events VALUES (2); ALTER TABLE events ADD note text; UPDATE events SET note = 'x'",
        );
        let profile = Profile::text();
        let expected = cluster.peek("slot", &profile, cluster.switch_wal());
        cluster.stop();
        decode(&cluster.wal(), &file).args(profile.arguments()).run().succeeds().prints(&expected);
    });
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn the_folder_of_a_running_or_crashed_server_is_refused() {
    let home = scratch();
    let file = home.path().join("app.catalog");
    let mut cluster = Cluster::new(Server::newest());
    catalog(&cluster.data(), &file).run().fails(1).says("running").says("backup");
    cluster.crash();
    catalog(&cluster.data(), &file).run().fails(1);
    assert!(!file.exists());
}

#[test]
fn an_unknown_database_is_refused_by_name() {
    let recording = Recording::unpack(NEWEST);
    let mut command = unwal();
    command.args(["catalog", "-d", "nowhere", "--pgdata"]).arg(recording.backup());
    command.arg("-f").arg(recording.path().join("app.catalog")).run().fails(1).says("nowhere");
}

#[test]
fn a_folder_that_is_no_data_directory_is_refused_by_name() {
    let home = scratch();
    catalog(home.path(), &home.path().join("app.catalog"))
        .run()
        .fails(1)
        .says(&home.path().to_string_lossy());
}

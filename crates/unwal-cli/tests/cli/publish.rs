//! Several publications together, publications made up on the spot, and pgoutput's refusals.

use unwal_testkit::{Profile, Server};

use crate::scenario::{Scenario, pgoutput};
use crate::support::{Fixture, Run, each_server};

const PARTITIONS: &str = "
    CREATE TABLE root (id int PRIMARY KEY, a text, b text) PARTITION BY RANGE (id);
    CREATE TABLE middle (b text, id int NOT NULL, a text) PARTITION BY RANGE (id);
    CREATE TABLE leaf (a text, b text, id int NOT NULL);
    ALTER TABLE middle ATTACH PARTITION leaf DEFAULT; ALTER TABLE root ATTACH PARTITION middle DEFAULT;
    CREATE SCHEMA \"Audit\"; CREATE TABLE \"Audit\".log (id int PRIMARY KEY); CREATE TABLE unlisted (id int, body text);";
const CHANGES: &str = "INSERT INTO root VALUES (1, 'a', 'b'), (2, 'c', NULL); UPDATE root SET id = id + 10; DELETE FROM root WHERE id = 11;
    INSERT INTO \"Audit\".log VALUES (1); INSERT INTO unlisted VALUES (1);";

fn subscribe(names: &'static str) -> Profile {
    pgoutput(&[("proto_version", "1"), ("publication_names", names)])
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn operations_add_up_and_the_topmost_ancestor_wins() {
    each_server(|server| {
        let publications = "CREATE PUBLICATION by_root FOR TABLE root WITH (publish = 'insert', publish_via_partition_root);
            CREATE PUBLICATION by_middle FOR TABLE middle WITH (publish = 'update', publish_via_partition_root);
            CREATE PUBLICATION \"By leaf\" FOR TABLE root, \"Audit\".log WITH (publish = 'delete');";
        let scenario = Scenario::new(server, &format!("{PARTITIONS} {publications}"));
        scenario.cluster.psql(CHANGES);
        for names in
            ["BY_ROOT, by_middle", "\"By leaf\",by_middle", "by_middle,\"By leaf\",by_root", "\"By leaf\""]
        {
            scenario.compare("pgoutput", &subscribe(names), &[]);
        }
    });
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn filters_are_joined_by_or_and_column_lists_must_agree() {
    each_server(|server| {
        if server.version() < 15 {
            return;
        }
        let publications = "CREATE PUBLICATION low FOR TABLE root (id, b) WHERE (id = 1) WITH (publish_via_partition_root);
            CREATE PUBLICATION high FOR TABLE root (b, id) WHERE (id > 11) WITH (publish_via_partition_root);
            CREATE PUBLICATION inserts FOR TABLE root (id, b) WITH (publish = 'insert', publish_via_partition_root);
            CREATE PUBLICATION whole FOR TABLE root (id, a, b), \"Audit\".log WHERE (id < 0) WITH (publish_via_partition_root);
            CREATE PUBLICATION schemas FOR TABLES IN SCHEMA \"Audit\", public WITH (publish_via_partition_root);";
        let scenario = Scenario::new(server, &format!("{PARTITIONS} {publications}"));
        scenario.cluster.psql(CHANGES);
        for names in ["low", "low,high", "high,inserts", "whole,schemas"] {
            scenario.compare("pgoutput", &subscribe(names), &[]);
        }
        scenario
            .decode(&subscribe("low,whole"))
            .0
            .run()
            .fails(1)
            .says("public.leaf")
            .says("different columns")
            .names_an_lsn();
    });
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn a_publication_made_up_on_the_spot_sends_what_a_real_one_does() {
    each_server(|server| {
        let publications = "CREATE PUBLICATION some_tables FOR TABLE root, \"Audit\".log; CREATE PUBLICATION every FOR ALL TABLES;";
        let scenario = Scenario::new(server, &format!("{PARTITIONS} {publications}"));
        scenario.cluster.psql(&format!("{CHANGES} TRUNCATE \"Audit\".log"));
        for (name, tables) in [("some_tables", "ROOT,\"Audit\".log"), ("every", "all")] {
            let (mut command, end) = scenario.decode(&pgoutput(&[]));
            let expected = scenario.cluster.peek("pgoutput", &subscribe(name), end);
            let mut ours = command.args(["--publish", tables]).run();
            // The server describes a truncated table again.
            let mut lines: Vec<&[u8]> = expected.split_inclusive(|&byte| byte == b'\n').collect();
            lines.remove(lines.len() - 3);
            ours.succeeds().is_quiet().prints(&lines.concat());
            ours = scenario.decode(&pgoutput(&[])).0.args(["--publish", "roots"]).run();
            ours.succeeds().says("public.roots");
        }
    });
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn a_delete_that_pgoutput_cannot_express_is_an_error() {
    let scenario = Scenario::new(Server::newest(), PARTITIONS);
    scenario.cluster.psql("INSERT INTO unlisted VALUES (1); DELETE FROM unlisted");
    scenario
        .decode(&pgoutput(&[]))
        .0
        .args(["--publish", "all"])
        .run()
        .fails(1)
        .says("public.unlisted")
        .says("replica identity");
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn unpublished_rows_are_not_buffered_unless_their_transaction_may_publish_them() {
    each_server(|server| {
        let scenario = Scenario::new(server, &format!("{PARTITIONS} CREATE PUBLICATION pub FOR TABLE root;"));
        let profile = Profile { work_mem: "64kB", ..subscribe("pub") };
        scenario.cluster.psql("BEGIN; INSERT INTO unlisted SELECT generate_series(1, 20000); INSERT INTO root VALUES (1); COMMIT;");
        scenario.compare("pgoutput", &profile, &["--stats"]).says("spill_count: 0");
        scenario.cluster.psql(
            "BEGIN; INSERT INTO unlisted SELECT 1, string_agg(md5(i::text), '') FROM generate_series(1, 500) i;
             SAVEPOINT a; ALTER PUBLICATION pub ADD TABLE unlisted; RELEASE a;
             SAVEPOINT b; INSERT INTO unlisted VALUES (2); COMMIT;",
        );
        let text = String::from_utf8(scenario.decode(&profile).0.run().succeeds().stdout.clone()).unwrap();
        assert_eq!(text.matches("|\\x49").count(), 2);
    });
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn a_missing_publication_is_an_error_until_17() {
    each_server(|server| {
        let scenario = Scenario::new(server, &format!("{PARTITIONS} CREATE PUBLICATION pub FOR TABLE root;"));
        scenario.cluster.psql(CHANGES);
        if server.version() >= 18 {
            scenario.compare("pgoutput", &subscribe("pub,absent"), &[]);
        } else {
            scenario
                .decode(&subscribe("pub,absent"))
                .0
                .run()
                .fails(1)
                .says("\"absent\" does not exist")
                .names_an_lsn();
        }
    });
}

#[test]
fn options_that_the_server_refuses_are_refused() {
    let fixture = Fixture::unpack(15);
    for (options, code, reason) in [
        ("publication_names=p", 2, "proto_version"),
        ("proto_version=1", 2, "publication_names"),
        ("proto_version=0 publication_names=p", 2, "1, 2, 3 or 4"),
        ("proto_version=1 publication_names=p,,q", 2, "publication_names"),
        ("proto_version=1 publication_names=p streaming", 2, "needs 2"),
        ("proto_version=2 publication_names=p two_phase=on", 2, "needs 3"),
        ("proto_version=3 publication_names=p streaming=parallel", 2, "needs 4"),
        ("proto_version=1 publication_names=p binary binary", 2, "twice"),
        ("proto_version=1 publication_names=p binary=maybe", 2, "on or off"),
        ("proto_version=1 publication_names=p origin=some", 2, "none or any"),
        ("proto_version=1 publication_names=p include-xids", 2, "no option"),
        ("proto_version=4 publication_names=p", 1, "PostgreSQL 16"),
        ("proto_version=1 publication_names=p origin=none", 1, "PostgreSQL 16"),
    ] {
        let options = options.split(' ').flat_map(|option| ["-o", option]);
        fixture.decode().args(["-P", "pgoutput"]).args(options).run().fails(code).says(reason).prints(b"");
    }
    fixture.decode().args(["--publish", "all"]).run().fails(2).says("pgoutput");
}

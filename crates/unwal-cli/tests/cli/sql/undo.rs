//! Undo writes a whole script or none.

use unwal::plugins::{PluginOption, Sql};
use unwal::{Catalog, Decoding, WalSource};
use unwal_testkit::Server;

use super::Source;
use crate::support::{Run, limited, unwal};

const SETUP: &str =
    "CREATE TABLE whole (id int PRIMARY KEY, a text, b text); ALTER TABLE whole REPLICA IDENTITY FULL;
    CREATE TABLE keyed (id int PRIMARY KEY, v text); CREATE TABLE bare (v int); CREATE TABLE emptied (v int);
    INSERT INTO whole VALUES (0, 'a', 'b'); INSERT INTO keyed VALUES (1, 'a'); INSERT INTO bare VALUES (1)";

#[test]
fn undo_names_every_table_that_it_cannot_restore_and_writes_nothing() {
    let mut source = Source::new(Server::newest(), SETUP);
    let earlier = source.rows("app");
    source.next("INSERT INTO keyed VALUES (2, 'b'); INSERT INTO bare VALUES (1), (2)");
    source.assert_undone(&mut source.command(&["undo"]), &earlier);

    source.next("UPDATE whole SET a = 'x'; UPDATE keyed SET v = 'b'; DELETE FROM bare; TRUNCATE emptied");
    let refused = source.command(&["undo"]).run();
    refused.fails(1).prints(b"").says("public.keyed: the WAL lacks the old values of the UPDATE");
    refused.says("ALTER TABLE public.bare REPLICA IDENTITY FULL").says("public.emptied").says("TRUNCATE");
    assert!(!refused.stderr.contains("whole"));

    for ddl in [
        "ALTER TABLE whole RENAME b TO c",
        "ALTER TABLE whole DROP c",
        "ALTER TABLE whole ALTER id TYPE int2",
    ] {
        source.next(&format!("UPDATE whole SET a = a || 'x'; {ddl}"));
        source.command(&["undo"]).run().fails(1).prints(b"").says("public.whole").says("ignore-ddl");
        source.command(&["undo", "ignore-ddl"]).run().succeeds();
    }

    source.next("UPDATE whole SET a = 'y'");
    source.command(&["undo"]).args(["--endpos", "F/0"]).run().fails(1).prints(b"").says("F/0");
}

#[test]
fn undo_keeps_later_changes_and_moves_no_slot() {
    let mut source = Source::new(Server::newest(), SETUP);
    let decoded = source.next("UPDATE whole SET a = 'wrong'").command(&["undo"]).run();

    let slot = |verb: &str| {
        let mut command = unwal();
        command.args(["slot", verb]).arg(source.path("slot"));
        command
    };
    slot("create").arg("--catalog").arg(source.path("catalog")).run().succeeds();
    let undo = |verb| slot(verb).arg(source.cluster.wal()).args(["-P", "sql", "-o", "undo"]).run();
    undo("get").fails(1).prints(b"").says("slot peek");
    undo("peek").succeeds().prints(&decoded.stdout);

    let decoding = Decoding::new(Catalog::load(source.path("catalog")).unwrap());
    let (mut plugin, mut written) = (Sql::new(&[PluginOption::new("undo", "on")]).unwrap(), Vec::new());
    decoding.control().stop();
    let stopped =
        decoding.run(&WalSource::files([source.cluster.wal()]).follow(true), &mut plugin, &mut written);
    assert!(stopped.unwrap_err().to_string().contains("no undo script") && written.is_empty());

    source.cluster.psql("UPDATE whole SET a = 'later', b = 'later'");
    source.replay(&decoded, "app").fails(3).says("no rows");
    source.cluster.psql("UPDATE whole SET a = 'wrong'");
    source.replay(&decoded, "app").succeeds();
    assert_eq!(source.cluster.value("TABLE whole"), "0|a|later");
}

#[test]
fn undo_reverses_more_than_fits_in_memory() {
    let mut source = Source::new(Server::newest(), SETUP);
    source.cluster.psql("INSERT INTO whole SELECT n, repeat('x', n * 3000) FROM generate_series(1, 200) n");
    source.next("SELECT format('DELETE FROM whole WHERE id = %s', n) FROM generate_series(1, 200) n \\gexec");
    let mut command = source.command(&["undo"]);
    command.args(["--work-mem", "1MB", "--spill-dir"]).arg(source.home.path());
    let decoded = limited("ulimit -d 49152", &command).run();
    let script = std::str::from_utf8(&decoded.succeeds().stdout).unwrap();
    let inserts = script.lines().filter(|line| line.starts_with("INSERT"));
    let expected = (1..=200).rev().map(|id| {
        format!("INSERT INTO public.whole (id, a, b) VALUES ({id}, '{}', NULL);", "x".repeat(id * 3000))
    });
    assert!(inserts.eq(expected));
}

//! Values, types, partitions and row filters that nest deeply.

use unwal_testkit::{Case, Profile, Recording, Server};

use super::run_within;
use crate::support::Fixture;

const CAP: u32 = 400;

/// Up to the last transaction of `script` the output is the server's, on any thread. That one is refused.
fn check(script: &str, profile: &Profile, words: &str) {
    let (within, past) = script.split_once("-- past the limit").unwrap();
    let profiles = [profile.clone()];
    let mut past_end = None;
    let recording =
        Recording::make_then(Server::newest(), &Case::new("nested", within), &profiles, |cluster, _| {
            cluster.psql(past);
            past_end = Some(cluster.switch_wal());
        });
    let fixture = Fixture::new(recording);
    let run = |jobs: &str, end: String| {
        let mut command = fixture.decode();
        command.args(profile.arguments()).args(["--startpos", &fixture.recording.start().to_string()]);
        run_within(CAP, command.args(["--jobs", jobs, "--endpos", &end]))
    };
    for jobs in ["1", "4"] {
        let outcome = run(jobs, fixture.recording.end().to_string());
        assert_eq!(
            profile.difference(&fixture.recording.expected(profile), &outcome.succeeds().stdout),
            None
        );
        run(jobs, past_end.unwrap().to_string()).fails(1).names_an_lsn().says(words);
    }
}

fn binary() -> Profile {
    Profile::pgoutput_binary(Server::newest().version())
}

/// The usual 8 MB of stack allow this `max_stack_depth`, under which the server fails at twice these depths.
/// A cast without a function then has it log a document that it could not have made.
#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn documents_may_nest_more_deeply_than_the_server_manages() {
    let script = r"-- conf: max_stack_depth=7MB
        CREATE TABLE t (j jsonb, p jsonpath, q tsquery[]);
        CREATE CAST (bytea AS jsonb) WITHOUT FUNCTION;
-- start
        INSERT INTO t (j) VALUES ((repeat('[', 32000) || repeat(']', 32000))::jsonb);
        INSERT INTO t (p) VALUES (('$' || repeat('+1', 32000))::jsonpath);
        INSERT INTO t (q) VALUES (ARRAY[('a' || repeat('&a', 32000))::tsquery]);
        -- past the limit
        INSERT INTO t (j)
        SELECT (string_agg('\x01000040' || reverse(int4send(x'50000000'::int + 8 * below + 4)), '' ORDER BY below DESC)
                || '\x00000040')::jsonb
        FROM generate_series(0, 1 << 20) below;";
    check(script, &Profile::text(), "limit on nesting");
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn types_nest_a_thousand_levels() {
    // With `int` there are as many levels as the number in a type's name.
    let script = r"CREATE DOMAIN level2 AS int;
        SELECT format('CREATE TYPE level%s AS (part level%s)', i, i - 1) FROM generate_series(3, 1001) i \gexec
        CREATE TABLE within (v level1000);
        CREATE TABLE past (v level1001);
-- start
        SELECT 'INSERT INTO within VALUES (' || repeat('ROW(', 998) || '7' || repeat(')', 999) \gexec
        -- past the limit
        INSERT INTO past VALUES (NULL);";
    check(script, &binary(), "nests more than 1000 levels");
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn partitions_nest_five_hundred_levels() {
    let script = r"CREATE TABLE level0 (id int) PARTITION BY LIST (id);
        SELECT format('CREATE TABLE level%s PARTITION OF level%s DEFAULT PARTITION BY LIST (id)', i, i - 1)
        FROM generate_series(1, 500) i \gexec
        CREATE TABLE within PARTITION OF level499 FOR VALUES IN (1);
        CREATE TABLE past PARTITION OF level500 DEFAULT;
-- start
        INSERT INTO within VALUES (1);
        -- past the limit
        INSERT INTO past VALUES (2);";
    check(script, &Profile::text(), "nests more than 500 levels");
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn row_filters_nest_a_hundred_operators() {
    let script = r"CREATE TABLE within (id int PRIMARY KEY);
        CREATE TABLE past (id int PRIMARY KEY);
        SELECT format('CREATE PUBLICATION pub FOR TABLE within WHERE (id%s > 100), past WHERE (id%s > 0)',
                      repeat(' + 1', 98), repeat(' + 1', 100)) \gexec
-- start
        INSERT INTO within VALUES (1), (2), (3), (4);
        -- past the limit
        INSERT INTO past VALUES (1);";
    check(script, &binary(), "nests so deeply");
}

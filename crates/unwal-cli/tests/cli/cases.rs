//! Every case in `testdata/cases`, on every installed server, under every profile.

use unwal_testkit::{Case, Profile, Recording, Server, check_each};

use crate::support::Fixture;

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn every_case_decodes_as_on_the_server() {
    let filter = std::env::var("UNWAL_CASES").unwrap_or_default();
    let cases = Case::all();
    let chosen = cases.iter().filter(|case| filter.split(',').any(|part| case.name().contains(part)));
    let jobs = chosen.flat_map(|case| {
        let servers = Server::all().iter().filter(|server| case.runs_on(server.version()));
        servers.map(move |server| (format!("{} on {}", case.name(), server.version()), (case, server)))
    });
    check_each(jobs, |(case, server)| {
        let profiles = case.profiles(Profile::all(server.version()));
        let fixture = Fixture::new(Recording::make_under(server, case, &profiles));
        let shows_something = profiles.iter().any(|profile| !fixture.recording.expected(profile).is_empty());
        assert!(shows_something, "the server decoded nothing");
        fixture.compare(&profiles);
    });
}

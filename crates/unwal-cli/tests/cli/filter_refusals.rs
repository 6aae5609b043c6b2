//! A row filter that cannot be evaluated exactly, or that fails in the server, stops the stream and says why.

use unwal_testkit::{Case, Recording, Server};

use crate::support::{Fixture, Run};

const FILTERS: [(&str, &str); 9] = [
    ("md5(t) = ''", "the function md5"),
    ("t ~ 'a'", "the function textregexeq"),
    ("t < 'b' COLLATE unicode", "the order of texts under collation \"unicode\""),
    ("lower(t COLLATE pg_c_utf8) = 'a'", "the case of characters beyond ASCII"),
    ("i + 1 > 0", "integer out of range"),
    ("1 / (i - i) > 0", "division by zero"),
    ("i::numeric(3) > 0", "numeric field overflow"),
    ("substr(t, 1, -i) = ''", "negative substring length"),
    ("t LIKE '%\\'", "must not end with escape"),
];

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn a_filter_that_has_no_exact_answer_is_an_error_that_names_the_cause() {
    let mut script = "CREATE TABLE t (i int, t text); CREATE PUBLICATION pub;\n".to_owned();
    for (index, (filter, _)) in FILTERS.iter().enumerate() {
        script += &format!("CREATE PUBLICATION p{index} FOR TABLE t WHERE ({filter});\n");
    }
    script += "-- start\nINSERT INTO t VALUES (2147483647, 'Ärger');";
    let fixture = Fixture::new(Recording::make(Server::newest(), &Case::new("filters", &script)));

    for (index, (_, cause)) in FILTERS.iter().enumerate() {
        let publication = format!("publication_names=p{index}");
        let options = ["--plugin", "pgoutput", "-o", "proto_version=1", "-o", &publication];
        fixture.decode().args(options).run().fails(1).says("public.t").says(cause).names_an_lsn();
    }
}

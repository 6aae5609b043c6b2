//! Seeds from what real servers store: values of each type, and expressions with rows to try them on.

use unwal_fuzz::values::{EXTENSIONS, FIRST_EXTENSION, TUPLE};
use unwal_testkit::{Case, Cluster, Server, testdata};

use crate::add;

const HELPERS: &str = include_str!("stored.sql");

/// The default version, encoding and settings.
const CONTEXT: [u8; 3] = [0; 3];

pub(crate) fn seed() {
    let server = Server::with_extension("postgis");
    let cluster = Cluster::new(server.as_ref().unwrap_or(Server::newest()));
    cluster.psql(&format!("{HELPERS}\n{}", include_str!("values.sql")));
    values(&cluster);
    for name in ["builtin", "containers", "numbers", "recent", "time"] {
        values(&after(&format!("types/{name}")));
    }
    expressions(&after("publications/filter_expressions"));
    expressions(&cluster);
}

fn after(name: &str) -> Cluster {
    let (case, mut cluster) =
        (Case::load(&testdata().join(format!("cases/{name}.sql"))), Cluster::new(Server::newest()));
    case.run_setup(&mut cluster);
    case.run_body(&mut cluster);
    cluster.psql(HELPERS);
    cluster
}

fn unhex(text: &str) -> Vec<u8> {
    (0..text.len()).step_by(2).map(|at| u8::from_str_radix(&text[at..at + 2], 16).unwrap()).collect()
}

fn values(cluster: &Cluster) {
    let query = "SELECT DISTINCT type::oid, typname, encode(bytes, 'hex') FROM seeds.fields JOIN pg_type ON oid = type \
        WHERE length(bytes) < 1500 AND item <= 12";
    for line in cluster.value(query).lines() {
        let [oid, name, bytes] = Vec::from_iter(line.split('|'))[..] else { continue };
        let extension = EXTENSIONS.iter().position(|(known, ..)| *known == name.trim_start_matches('_'));
        let (number, wrapping) = match (extension, oid.parse().unwrap()) {
            (Some(index), _) => (FIRST_EXTENSION + index, u8::from(name.starts_with('_'))),
            (None, oid @ ..FIRST_EXTENSION) => (oid, 0),
            // A user's type gets `text` in each wrapping.
            _ => (25, 1 + bytes.len() as u8 / 2 % 6),
        };
        add("values", &[&(number as u16).to_le_bytes(), &[wrapping, 0], &CONTEXT, &unhex(bytes)]);
    }
    add(
        "values",
        &[&[0, 0, TUPLE, 0], &CONTEXT, &[3, 0, 0, 0, 0, 0, 0, 0], b"\x03\0\x01\0\x18\x03\x07\0\0\0\x07ab"],
    );
}

fn expressions(cluster: &Cluster) {
    for line in cluster.value("SELECT tree, fields FROM seeds.expressions").lines() {
        let Some((tree, fields)) = line.rsplit_once('|') else { continue };
        let mut row = Vec::new();
        for (oid, bytes) in fields.split(' ').filter_map(|field| field.split_once(':')) {
            row.extend((oid.parse::<u32>().unwrap() as u16).to_le_bytes());
            match (bytes != "null").then(|| unhex(bytes)).filter(|bytes| bytes.len() < 255) {
                Some(bytes) => row.extend([&[bytes.len() as u8], &bytes[..]].concat()),
                None => row.push(u8::MAX),
            }
        }
        add("filters", &[&[0], &CONTEXT, tree.as_bytes(), &[0], &row]);
    }
}

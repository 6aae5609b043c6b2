//! Lists the characters that `encoding_rs` lacks, as a real server converts them, for `unwal-types`.
//!
//! Run it with `cargo run -p unwal-testkit --example charsets`.

use std::path::Path;

use unwal_testkit::{Cluster, Server};

const CONVERT: &str = "
    CREATE FUNCTION to_utf8(code bytea, encoding name) RETURNS text LANGUAGE plpgsql AS $$
    BEGIN RETURN convert_from(code, encoding);
    EXCEPTION WHEN untranslatable_character OR character_not_in_repertoire THEN RETURN ''; END $$;";

fn main() -> std::io::Result<()> {
    let cluster = Cluster::new(Server::newest());
    cluster.psql(CONVERT);
    let plane = |shift: &'static str| (0xA1..=0xFE).map(move |row| format!("{shift}{row:X}"));
    let listings: [(&str, &str, Vec<String>); 3] = [
        ("euc_tw.txt", "EUC_TW", plane("").chain(plane("8EA2")).collect()),
        ("euc_jis_2004.txt", "EUC_JIS_2004", plane("").chain(["8E".into()]).chain(plane("8F")).collect()),
        ("euc_jp_ibm.txt", "EUC_JP", vec!["8FF3".into(), "8FF4".into()]),
    ];
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../unwal-types/src/encoding");
    for (file, encoding, rows) in listings {
        let mut listing =
            format!("# {encoding}, written by the example `charsets` of unwal-testkit. Do not edit.\n");
        let lines = cluster.value(&format!(
            "SELECT rtrim(prefix || string_agg('|' || to_utf8(decode(prefix || to_hex(cell), 'hex'), '{encoding}'), '' ORDER BY cell), '|')
             FROM unnest('{{{}}}'::text[]) prefix, generate_series(161, 254) cell GROUP BY prefix ORDER BY prefix",
            rows.join(",")
        ));
        listing.extend(lines.split_inclusive('\n').filter(|line| line.contains('|')));
        std::fs::write(folder.join(file), listing.trim_end().to_owned() + "\n")?;
    }
    Ok(())
}

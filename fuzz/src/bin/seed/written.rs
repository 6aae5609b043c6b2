//! Seeds for what people type and peers say.

use std::process::Command;

use unwal_fuzz::wire_server::CREDENTIALS;

use crate::add;

const QUERIES: [&str; 14] = [
    "IDENTIFY_SYSTEM;",
    "CREATE_REPLICATION_SLOT \"s\" TEMPORARY LOGICAL pgoutput (SNAPSHOT 'nothing', TWO_PHASE true, FAILOVER 0)",
    "CREATE_REPLICATION_SLOT s LOGICAL wal2json NOEXPORT_SNAPSHOT TWO_PHASE",
    "ALTER_REPLICATION_SLOT s (TWO_PHASE off)",
    "DROP_REPLICATION_SLOT s WAIT",
    "START_REPLICATION SLOT s LOGICAL 0/1A (proto_version '4', publication_names '\"a\",b', streaming 'parallel', binary)",
    "START_REPLICATION SLOT s LOGICAL 0/0 (\"add-tables\" 'a\\.b.*, c.d', \"format-version\" '2', actions 'insert,delete')",
    "SET SESSION search_path TO a, \"B\"",
    "SET TIME ZONE -3",
    "SELECT pg_catalog.set_config('wal_sender_timeout', '1.5min', false)",
    "BEGIN READ ONLY ISOLATION LEVEL REPEATABLE READ -- now",
    "SELECT t.pubname FROM pg_catalog.pg_publication t WHERE t.pubname IN ('a', E'b\\\\')",
    "COPY (SELECT a, \"b\" FROM ONLY s.t WHERE f(a.g) > 1.5e3 /* a /* b */ */) TO STDOUT",
    "COPY s.t (a, b) TO STDOUT WITH (FORMAT binary); SHOW a.b",
];

pub(crate) fn seed() {
    typed();
    from_servers();
    from_clients();
    certificates();
}

fn typed() {
    for text in ["db.\"Sa\"\"les\".log_[0-9]+(a|b)*?", "orders,audit.\"Log\"", "1A/2B", "64 kB"] {
        add("filters", &[&[1], text.as_bytes()]);
    }
    for text in [
        "14:00\x0014:05:30.5 pm\0Europe/Berlin",
        "2024-03-31 02:30+01:00\0tomorrow\0America/New_York",
        "Fri Mar 01 14:05:30 2024 CET\x0020240302T1405Z\0UTC",
        "13.03.2024 Asia/Tokyo\0\0<+03>-3AAA,M3.2.0/2,300",
    ] {
        add("filters", &[&[2], text.as_bytes()]);
    }
    for text in [
        "TimeZone\0AAA3:30BBB2,J60/-1,M11.5.6/167",
        "TimeZone\0-5.5",
        "DateStyle\0SQL, DMY",
        "search_path\0a,\"B\"",
    ] {
        add("filters", &[&[3], text.as_bytes()]);
    }
}

fn message(tag: u8, body: &[u8]) -> Vec<u8> {
    [&[tag, body.len() as u8], body].concat()
}

fn row(fields: &[&str]) -> Vec<u8> {
    let fields = fields.iter().map(|field| [&(field.len() as u32).to_be_bytes(), field.as_bytes()].concat());
    message(b'D', &[vec![0, fields.len() as u8], fields.flatten().collect()].concat())
}

fn from_servers() {
    let ready = message(b'Z', b"I");
    let start = [
        message(b'R', &[0; 4]),
        message(b'S', b"server_version\x0018.1\0"),
        message(b'K', &[0; 8]),
        ready.clone(),
    ];
    let result = |fields: &[&str]| {
        [message(b'T', &[0; 2]), row(fields), message(b'C', b"SHOW\0"), ready.clone()].concat()
    };
    let failure =
        [message(b'N', b"SNOTICE\0Ma\0\0"), message(b'E', b"VERROR\0C42710\0Ma\0Db\0Hc\0\0"), ready.clone()]
            .concat();
    let copy =
        [message(b'W', &[0; 3]), message(b'd', &[b'w'; 30]), message(b'd', &[b'k'; 18]), message(b'c', b"")]
            .concat();
    let sessions: [([u8; 6], Vec<u8>); 3] = [
        (
            [0, 0, 1, 2, 3, 0],
            [result(&["a"]), message(b'1', b""), result(&["b", ""]), failure.clone(), result(&["c"])]
                .concat(),
        ),
        (
            [1, 0, 1, 2, 4, 5],
            [result(&["7", "1", "0/1A"]), result(&["16MB"]), result(&["1min"]), failure].concat(),
        ),
        ([1, 6, 8, 8, 8, 3], [copy, result(&["2", "0/2B"]), result(&["name", "1\t0/2B\n"])].concat()),
    ];
    for (calls, replies) in sessions {
        add("wire_client", &[&[0], &calls, &start.concat(), &replies]);
    }
    let scram = [
        message(10, b"SCRAM-SHA-256\0SCRAM-SHA-256-PLUS\0\0"),
        message(11, b"r=$abc,s=c2FsdA==,i=1"),
        message(12, b"v=c2FsdA=="),
        message(0, b""),
    ];
    add("wire_client", &[&[1, 0, 1], &scram.concat()]);
    add("wire_client", &[&[1, 0, 0], &message(5, b"salt"), &message(0, b"")]);
    for text in [
        "host=a,/tmp hostaddr=127.0.0.1, port=1,2 dbname='a \\'b' sslmode=verify-full connect_timeout=3 require_auth=!md5,!none",
        "postgresql://me:p%40@[::1]:5433,b/app?ssl=true&target_session_attrs=prefer-standby&keepalives_idle=5&options=-c%20a",
        "sslnegotiation=direct sslrootcert=system ssl_min_protocol_version=TLSv1.3 gssencmode=disable load_balance_hosts=random",
    ] {
        add("wire_client", &[&[3], text.as_bytes()]);
    }
    add(
        "wire_client",
        &[
            &[4],
            b"service=s\0# note\nh\\:st:*:app:me:a\\\\b\n*:*:*:*:c\0[s]\nhost=h:st\n# note\ndbname=app\n[t]",
        ],
    );
}

fn from_clients() {
    let startup =
        b"\0\x03\0\x03user\0me\0replication\0database\0_pq_.a\0b\0options\0-c DateStyle=SQL --a=b\\ c\0\0";
    let opening = [&[2, 4, 4, 210, 22, 48, startup.len() as u8][..], startup].concat();
    let feedback = [
        message(b'Q', b"SHOW a\0"),
        message(b'd', &[b'r'; 34]),
        message(b'd', &[b'h'; 25]),
        message(b'X', b""),
    ];
    add("wire_server", &[&[0], &opening, &feedback.concat()]);
    let last = format!("r=a{},p={}=", "A".repeat(24), "A".repeat(43));
    let first = message(b'p', b"SCRAM-SHA-256\0\0\0\0\x09n,,n=,r=a");
    add("wire_server", &[&[1], &opening, &first, &message(b'p', format!("c=biws,{last}").as_bytes())]);
    add("wire_server", &[&[2, 0, 0], b"SCRAM-SHA-256\0n,,n=,r=a\0c=biws,", last.as_bytes()]);
    let bound =
        b"SCRAM-SHA-256-PLUS\0p=tls-server-end-point,,n=,r=a\0c=cD10bHMtc2VydmVyLWVuZC1wb2ludCwsAAAA,";
    add("wire_server", &[&[2, 0, 1], bound, last.as_bytes()]);
    add("wire_server", &[&[3], b"# note\n", CREDENTIALS.as_bytes()]);
    QUERIES.iter().for_each(|query| add("wire_server", &[&[4], query.as_bytes()]));
}

fn certificates() {
    let home = unwal_testkit::scratch();
    let common = "req -x509 -nodes -outform DER -keyout key -subj /O=a/CN=db.example.com \
        -addext subjectAltName=DNS:*.example.com,IP:127.0.0.1,IP:::1 -addext keyUsage=keyCertSign \
        -addext extendedKeyUsage=clientAuth,serverAuth -newkey";
    for key in
        ["ed25519", "ec -pkeyopt ec_paramgen_curve:P-256 -sha384", "rsa:1024 -sigopt rsa_padding_mode:pss"]
    {
        let arguments = common.split_whitespace().chain(key.split(' '));
        let made = Command::new("openssl")
            .args(arguments)
            .current_dir(home.path())
            .output()
            .expect("openssl is installed");
        assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
        add("wire_client", &[&[2], &made.stdout]);
    }
}

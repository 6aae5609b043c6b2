//! Each authentication method against a real server.

use crate::support::{assert_refused, connect, loopback_cluster, value};

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn each_method_takes_the_right_password_and_no_other() {
    let roles = "CREATE USER clear PASSWORD 'pä ß'; CREATE USER scram PASSWORD 'pä ß';
                 SET password_encryption = md5; CREATE USER hashed PASSWORD 'pä ß';";
    let hba = "host all clear LOOPBACK password\nhost all hashed LOOPBACK md5
               host all scram LOOPBACK scram-sha-256\nhost all postgres LOOPBACK trust";
    let (mut cluster, base) = loopback_cluster(roles, hba);
    cluster.start();
    connect(&format!("{base} require_auth=none")).unwrap();
    for (user, method) in [("clear", "password"), ("hashed", "md5"), ("scram", "scram-sha-256")] {
        let base = format!("{base} user={user}");
        let mut connection = connect(&format!("{base} password='pä ß' require_auth={method}")).unwrap();
        assert_eq!(value(&mut connection, "SELECT current_user"), user);
        assert_refused(&format!("{base} password=wrong"), "password authentication failed");
        assert_refused(&base, "asks for a password");
        assert_refused(&format!("{base} password='pä ß' require_auth=!{method}"), "does not allow");
        assert_refused(&format!("{base} password='pä ß' channel_binding=require"), "needs TLS");
    }
}

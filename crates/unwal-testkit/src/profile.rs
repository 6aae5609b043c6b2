//! The ways a stream is read. Each puts the same request to the server and to unwal.

use crate::Lsn;

/// A plugin, its options, a memory budget and output settings.
#[derive(Debug, Clone)]
pub struct Profile {
    /// Names the profile in reports, in recordings and in a case's `skip` line.
    pub name: &'static str,
    /// The output plugin.
    pub plugin: &'static str,
    /// The plugin's options.
    pub options: Vec<(&'static str, &'static str)>,
    /// `logical_decoding_work_mem`.
    pub work_mem: &'static str,
    /// Whether the plugin's output is binary, which psql shows in hex.
    pub binary: bool,
    /// Output settings, such as `TimeZone`.
    pub settings: Vec<(String, String)>,
}

impl Profile {
    /// The profiles that cases are compared under.
    pub fn all() -> Vec<Profile> {
        vec![Self::text(), Self::text_spill(), Self::text_local(), Self::text_binary()]
    }

    /// test_decoding with the given options.
    pub fn test_decoding(name: &'static str, options: &[(&'static str, &'static str)]) -> Profile {
        let options = options.to_vec();
        Profile {
            name,
            plugin: "test_decoding",
            options,
            work_mem: "64MB",
            binary: false,
            settings: Vec::new(),
        }
    }

    /// test_decoding with commit times.
    pub fn text() -> Profile {
        Self::test_decoding("text", &[("include-timestamp", "on")])
    }

    /// test_decoding without empty transactions, in the smallest budget that the server takes.
    pub fn text_spill() -> Profile {
        Profile { work_mem: "64kB", ..Self::test_decoding("text-spill", &[("skip-empty-xacts", "on")]) }
    }

    /// test_decoding without xids or other origins' changes, and with table rewrites.
    pub fn text_local() -> Profile {
        Self::test_decoding(
            "text-local",
            &[("include-xids", "off"), ("only-local", "on"), ("include-rewrites", "on")],
        )
    }

    /// test_decoding's default output, declared binary so that it can be read back as [`Row`](crate::Row)s.
    pub fn text_binary() -> Profile {
        Profile { binary: true, ..Self::test_decoding("text-binary", &[("force-binary", "on")]) }
    }

    /// The request as SQL, for a slot made with this profile's plugin.
    pub fn peek_sql(&self, slot: &str, end: Lsn) -> String {
        let mut sql = format!("SET logical_decoding_work_mem = '{}';\n", self.work_mem);
        for (name, value) in &self.settings {
            sql += &format!("SET {name} = '{}';\n", value.replace('\'', "''"));
        }
        let function = if self.binary { "peek_binary_changes" } else { "peek_changes" };
        sql += &format!("SELECT lsn, xid, data FROM pg_logical_slot_{function}('{slot}', '{end}', NULL");
        for (name, value) in &self.options {
            sql += &format!(", '{name}', '{value}'");
        }
        sql + ");\n"
    }

    /// The request as arguments of `unwal decode`, which then prints what psql would.
    pub fn arguments(&self) -> Vec<String> {
        let fixed = ["--framing", "psql", "--plugin", self.plugin, "--work-mem", self.work_mem];
        let mut arguments = fixed.map(String::from).to_vec();
        for (name, value) in &self.options {
            arguments.extend(["-o".to_owned(), format!("{name}={value}")]);
        }
        for (name, value) in &self.settings {
            arguments.extend(["-c".to_owned(), format!("{name}={value}")]);
        }
        arguments
    }
}

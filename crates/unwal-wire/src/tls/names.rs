//! Whether a certificate is for a host, by libpq's rules: the alternative names, or the common name
//! if there is no alternative name of the host's kind.

use std::net::IpAddr;

use super::x509::Names;

impl Names<'_> {
    /// `strict` accepts only an alternative name of the host's own kind. No other is checked against
    /// an authority's name constraints.
    pub(super) fn cover(&self, host: &str, strict: bool) -> bool {
        let Ok(ip) = host.parse::<IpAddr>() else {
            let common = self.common.iter().filter(|_| !strict && self.dns.is_empty());
            return self.dns.iter().chain(common).any(|pattern| covers(pattern, host));
        };
        let common = self.common.iter().filter(|_| self.addresses.is_empty());
        let mut texts = self.dns.iter().chain(common);
        self.addresses.iter().any(|bytes| address(bytes) == Some(ip))
            || !strict && texts.any(|text| text.eq_ignore_ascii_case(host.as_bytes()))
    }

    /// For an error message.
    pub(super) fn list(&self) -> Vec<String> {
        let texts = self.dns.iter().chain(self.common.iter().filter(|_| self.dns.is_empty()));
        let addresses = self.addresses.iter().filter_map(|bytes| Some(address(bytes)?.to_string()));
        texts.map(|text| String::from_utf8_lossy(text).into_owned()).chain(addresses).collect()
    }
}

/// A leading `*` stands for exactly one label.
fn covers(pattern: &[u8], host: &str) -> bool {
    match (pattern.strip_prefix(b"*."), host.split_once('.')) {
        (Some(domain @ [_, ..]), Some((label, rest))) => {
            !label.is_empty() && domain.eq_ignore_ascii_case(rest.as_bytes())
        }
        _ => !host.is_empty() && pattern.eq_ignore_ascii_case(host.as_bytes()),
    }
}

fn address(bytes: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(bytes)
        .map(IpAddr::from)
        .or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from))
        .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_stands_for_exactly_one_label() {
        assert!(covers(b"*.example.com", "DB.Example.com"));
        for host in ["example.com", ".example.com", "a.b.example.com", "db.example.com.other"] {
            assert!(!covers(b"*.example.com", host), "{host}");
        }
        assert!(!covers(b"db.example.com\0.other", "db.example.com"));
    }

    #[test]
    fn the_common_name_counts_only_without_an_alternative_name_of_the_hosts_kind() {
        let mut names = Names { common: Some(b"db"), ..Names::default() };
        assert!(names.cover("db", false) && !names.cover("db", true));
        names.dns.push(b"other");
        assert!(!names.cover("db", false) && names.cover("other", true));

        names.common = Some(b"192.0.2.1");
        assert!(names.cover("192.0.2.1", false) && !names.cover("192.0.2.1", true));
        names.addresses.push(&[192, 0, 2, 2]);
        assert!(!names.cover("192.0.2.1", false) && names.cover("192.0.2.2", true));
    }
}

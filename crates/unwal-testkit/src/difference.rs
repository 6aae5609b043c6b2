//! Says where two streams first differ, briefly: they can be megabytes long, and so can one line.

/// How many bytes are shown on each side of the first that differs.
const CONTEXT: usize = 120;

/// A report of the first difference between the server's output and unwal's, if there is one.
pub fn first_difference(expected: &[u8], actual: &[u8]) -> Option<String> {
    if expected == actual {
        return None;
    }
    let at = expected.iter().zip(actual).take_while(|(a, b)| a == b).count();
    let line_start = expected[..at].iter().rposition(|&byte| byte == b'\n').map_or(0, |newline| newline + 1);
    let from = line_start.max(at.saturating_sub(CONTEXT));
    let excerpt = |stream: &[u8]| {
        if from == stream.len() {
            return "(end of output)".to_owned();
        }
        let rest = stream[at..].iter().take(CONTEXT).take_while(|&&byte| byte != b'\n').count();
        let cut = if from > line_start { "..." } else { "" };
        format!("{cut}{}", String::from_utf8_lossy(&stream[from..at + rest]))
    };
    let lines = |stream: &[u8]| stream.iter().filter(|&&byte| byte == b'\n').count();
    Some(format!(
        "line {}, byte {} differs (the server has {} lines, unwal {})\n  server: {}\n  unwal:  {}",
        lines(&expected[..at]) + 1,
        at - line_start + 1,
        lines(expected),
        lines(actual),
        excerpt(expected),
        excerpt(actual),
    ))
}

/// Panics with the first difference, headed by `what`, unless the streams are the same.
#[track_caller]
pub fn assert_same(what: &str, expected: &[u8], actual: &[u8]) {
    if let Some(report) = first_difference(expected, actual) {
        panic!("{what}: {report}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_shows_the_first_line_that_differs() {
        let report = first_difference(b"a\nbc\nd\n", b"a\nbx\ne\n").unwrap();
        assert!(report.starts_with("line 2, byte 2"), "{report}");
        assert!(report.ends_with("server: bc\n  unwal:  bx"), "{report}");
    }

    #[test]
    fn a_stream_differs_from_its_prefix() {
        assert!(first_difference(b"a\nb\n", b"a\n").unwrap().ends_with("unwal:  (end of output)"));
        assert!(first_difference(b"", b"a\n").unwrap().contains("server: (end of output)"));
        assert_eq!(first_difference(b"a\n", b"a\n"), None);
    }
}

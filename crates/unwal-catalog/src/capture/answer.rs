//! Small queries whose answers are read as text.

use std::str::FromStr;

use unwal_wire::Connection;

use super::error::CaptureError;

/// One row of an answer. NULL reads as an empty text.
#[derive(Debug)]
pub(super) struct Answer {
    about: &'static str,
    fields: std::vec::IntoIter<String>,
}

impl Answer {
    /// The rows of `SELECT columns rest`.
    pub(super) fn all(
        connection: &mut Connection,
        about: &'static str,
        columns: &[&str],
        rest: &str,
    ) -> Result<Vec<Answer>, CaptureError> {
        let columns: Vec<String> = columns.iter().map(|column| format!("({column})::text")).collect();
        let mut rows = Vec::new();
        connection.query(&format!("SELECT {} {rest}", columns.join(", ")), &[], |row| {
            let text = |field: Option<&[u8]>| String::from_utf8_lossy(field.unwrap_or_default()).into_owned();
            rows.push(Answer { about, fields: row.fields().map(text).collect::<Vec<String>>().into_iter() });
            Ok::<(), CaptureError>(())
        })?;
        Ok(rows)
    }

    /// The only row of `SELECT columns rest`.
    pub(super) fn one(
        connection: &mut Connection,
        about: &'static str,
        columns: &[&str],
        rest: &str,
    ) -> Result<Answer, CaptureError> {
        Answer::all(connection, about, columns, rest)?.pop().ok_or(CaptureError::Unexpected(about))
    }

    /// The next column.
    pub(super) fn take<T: FromStr>(&mut self) -> Result<T, CaptureError> {
        self.fields.next().and_then(|text| text.parse().ok()).ok_or(CaptureError::Unexpected(self.about))
    }
}

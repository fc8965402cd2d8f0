//! Builds SQL statements, and turns the rows that they return into Rust values. No `Statement` is prepared under a
//! name, because a pooler in transaction mode may not keep named prepared statements. Each statement is instead sent in
//! full, along with its parameters' types.

use super::types::Parameter;
use super::{DbError, Result};
use tokio_postgres::Row;
use tokio_postgres::types::FromSql;

#[derive(Clone, Copy)]
pub struct Statement<'a> {
    pub sql: &'static str,
    pub mode: Mode,
    pub parameters: &'a [&'a dyn Parameter],
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// The statement is sent by itself, without `BEGIN`, `COMMIT` or any `SET LOCAL`. This suits a small read, or a
    /// call of an SQL function that declares its own settings.
    Alone,
    /// The planner is made to use index scans, and the commit waits for the disk. This suits the daemon's own work.
    Durable,
    /// Like `Durable`, but the commit does not wait for the disk. This suits work that would simply be done again if a
    /// crash lost it.
    Unflushed,
    /// The planner may choose any plan, and the commit waits for the disk. This suits an operator's request, whose best
    /// plan may be a table scan.
    Request,
}

/// Builds a `Statement` from SQL files. For example, `sql!(Durable, "inbox/retry", store, since = at)` reads
/// `sql/queries/inbox/retry.sql`, and binds `$store` to `store` and `$since` to `at`. The call compiles only if it
/// names exactly the parameters that the SQL uses. Files joined by `+` make one statement.
macro_rules! sql {
    ($mode:ident, $first:literal $(+ $more:literal)* $(, $name:ident $(= $value:expr)?)* $(,)?) => {
        $crate::db::statement::Statement {
            sql: {
                const TEXT: &str = concat!(sql!(@file $first) $(, sql!(@file $more))*);
                const NAMES: &[&str] = &[$(stringify!($name)),*];
                const { assert!($crate::db::statement::names_match(TEXT, NAMES), "the SQL has other parameters") };
                static NUMBERED: std::sync::LazyLock<String> =
                    std::sync::LazyLock::new(|| $crate::db::statement::numbered(TEXT, NAMES));
                NUMBERED.as_str()
            },
            mode: $crate::db::statement::Mode::$mode,
            parameters: &[$(&sql!(@value $name $($value)?)),*],
        }
    };
    (@file $file:literal) => { include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/sql/queries/", $file, ".sql")) };
    (@value $name:ident) => { $name };
    (@value $name:ident $value:expr) => { $value };
}

/// Returns the parameter name at the start of `text`, which is the SQL that follows a `$`.
const fn leading_name(text: &str) -> &str {
    let mut end = 0;
    while end < text.len() && matches!(text.as_bytes()[end], b'a'..=b'z' | b'_') {
        end += 1;
    }
    text.split_at(end).0
}

const fn place_of(name: &str, names: &[&str]) -> Option<usize> {
    let mut place = 0;
    while place < names.len() {
        if names[place].eq_ignore_ascii_case(name) {
            return Some(place);
        }
        place += 1;
    }
    None
}

pub const fn names_match(sql: &str, names: &[&str]) -> bool {
    let (mut at, mut used) = (0, 0u64);
    while at < sql.len() {
        if sql.as_bytes()[at] == b'$' {
            let name = leading_name(sql.split_at(at + 1).1);
            match place_of(name, names) {
                Some(place) => used |= 1 << place,
                None if name.is_empty() => {}
                None => return false,
            }
        }
        at += 1;
    }
    used.count_ones() as usize == names.len()
}

pub fn numbered(sql: &str, names: &[&str]) -> String {
    let pieces = sql.split('$').enumerate().map(|(index, piece)| {
        let name = leading_name(piece);
        match place_of(name, names) {
            Some(place) if index > 0 => format!("{}{}", place + 1, &piece[name.len()..]),
            _ => piece.to_owned(),
        }
    });
    Vec::from_iter(pieces).join("$")
}

/// Implements `FromRow`. Each field before the semicolon is read from the column of the same name, and each field after
/// the semicolon is computed by the given expression.
macro_rules! from_row {
    ($name:ty { $($field:ident),+ $(,)? $(; |$row:ident| $($other:ident: $value:expr),+ $(,)?)? }) => {
        impl $crate::db::statement::FromRow for $name {
            fn from_row(row: &tokio_postgres::Row) -> $crate::db::Result<Self> {
                $(let $row = row;)?
                Ok(Self { $($field: $crate::db::statement::field(row, stringify!($field))?,)+ $($($other: $value,)+)? })
            }
        }
    };
}

pub trait FromRow: Sized {
    fn from_row(row: &Row) -> Result<Self>;
}

impl<A: FromRow, B: FromRow> FromRow for (A, B) {
    fn from_row(row: &Row) -> Result<Self> {
        Ok((A::from_row(row)?, B::from_row(row)?))
    }
}

/// The value in the first column of a row. Any other columns are ignored.
pub struct Only<T>(pub T);

impl<T: for<'a> FromSql<'a>> FromRow for Only<T> {
    fn from_row(row: &Row) -> Result<Self> {
        row.try_get(0).map(Self).map_err(unreadable)
    }
}

pub fn field<'a, T: FromSql<'a>>(row: &'a Row, name: &str) -> Result<T> {
    row.try_get(name).map_err(unreadable)
}

fn unreadable(error: tokio_postgres::Error) -> DbError {
    DbError::Refused(error.to_string())
}

/// Collects one field of every item into a `Vec`. A statement that handles a batch of items takes each field as a
/// separate array parameter, and this function builds those arrays.
pub fn column<R, T>(rows: impl IntoIterator<Item = R>, field: impl Fn(R) -> T) -> Vec<T> {
    rows.into_iter().map(field).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_go_by_their_whole_names() {
        let sql = "SELECT $stores, $store::text, $$ $store";
        assert_eq!(numbered(sql, &["store", "stores"]), "SELECT $2, $1::text, $$ $1");
        assert!(names_match(sql, &["stores", "store"]));
        assert!(!names_match(sql, &["store"]) && !names_match(sql, &["store", "stores", "spare"]));
    }
}

//! Statements, their parameters and their rows. Statements are sent unnamed, with their types,
//! because a pooler in transaction mode does not keep named ones.

use super::{DbError, Result};
use bytes::{BufMut, BytesMut};
use std::time::Duration;
use tokio_postgres::Row;
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, accepts, to_sql_checked};

#[derive(Clone, Copy)]
pub struct Statement {
    pub sql: &'static str,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Sent alone: a small read, or a function that makes its own settings.
    Bare,
    /// The daemon's work: held to index plans, and on disk before it returns.
    Durable,
    /// The same, for what may be lost in a crash because it would only be done again.
    Repeatable,
    /// An operator's request, whose best plan may be a scan. On disk before it returns.
    Request,
}

/// `sql!(Durable, "name")` is `sql/queries/name.sql`. Several names are joined.
macro_rules! sql {
    ($kind:ident, $($name:literal),+) => {
        $crate::db::statement::Statement {
            sql: concat!($(include_str!(concat!("../../sql/queries/", $name, ".sql"))),+),
            kind: $crate::db::statement::Kind::$kind,
        }
    };
}

/// Reads each named field from the column of the same name.
macro_rules! from_row {
    ($name:ty { $($field:ident),+ $(,)? }) => {
        impl $crate::db::statement::FromRow for $name {
            fn from_row(row: &tokio_postgres::Row) -> $crate::db::Result<Self> {
                Ok(Self { $($field: $crate::db::statement::field(row, stringify!($field))?),+ })
            }
        }
    };
}

pub trait FromRow: Sized {
    fn from_row(row: &Row) -> Result<Self>;
}

impl FromRow for Row {
    fn from_row(row: &Row) -> Result<Self> {
        Ok(row.clone())
    }
}

/// The first column alone.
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

/// A batch goes in as one array for each of its fields.
pub fn column<'a, R: 'a, T>(rows: impl IntoIterator<Item = &'a R>, field: impl Fn(&'a R) -> T) -> Vec<T> {
    rows.into_iter().map(field).collect()
}

pub trait Parameter: Sync {
    fn typed(&self) -> (&(dyn ToSql + Sync), Type);
}

impl<T: SqlType + ToSql + Sync> Parameter for T {
    fn typed(&self) -> (&(dyn ToSql + Sync), Type) {
        (self, T::TYPE)
    }
}

pub trait SqlType {
    const TYPE: Type;
    const ARRAY: Type;
}

macro_rules! sql_types {
    ($($rust:ty => $scalar:ident, $array:ident;)+) => {
        $(impl SqlType for $rust {
            const TYPE: Type = Type::$scalar;
            const ARRAY: Type = Type::$array;
        })+
    };
}

sql_types! {
    bool => BOOL, BOOL_ARRAY;
    i32 => INT4, INT4_ARRAY;
    i64 => INT8, INT8_ARRAY;
    f64 => FLOAT8, FLOAT8_ARRAY;
    &str => TEXT, TEXT_ARRAY;
    String => TEXT, TEXT_ARRAY;
    &[u8] => BYTEA, BYTEA_ARRAY;
    uuid::Uuid => UUID, UUID_ARRAY;
    jiff::Timestamp => TIMESTAMPTZ, TIMESTAMPTZ_ARRAY;
    Interval => INTERVAL, INTERVAL_ARRAY;
}

impl<T: SqlType> SqlType for Option<T> {
    const TYPE: Type = T::TYPE;
    const ARRAY: Type = T::ARRAY;
}

impl<T: SqlType> SqlType for Vec<T> {
    const TYPE: Type = T::ARRAY;
    const ARRAY: Type = T::ARRAY;
}

/// Sent as microseconds alone: an interval's days would stretch with a change of clocks.
#[derive(Debug)]
pub struct Interval(pub Duration);

impl ToSql for Interval {
    fn to_sql(
        &self,
        _: &Type,
        out: &mut BytesMut,
    ) -> std::result::Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        out.put_i64(self.0.as_micros().try_into()?);
        out.put_i64(0);
        Ok(IsNull::No)
    }

    accepts!(INTERVAL);
    to_sql_checked!();
}

//! Converts Rust values to Postgres parameters, and Postgres values back to Rust.

use crate::model::*;
use bytes::{BufMut, BytesMut};
use std::{error::Error, time::Duration};
use tokio_postgres::types::{FromSql, IsNull, Json, ToSql, Type, accepts, to_sql_checked};

type Converted<T> = Result<T, Box<dyn Error + Sync + Send>>;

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

impl<T: SqlType> SqlType for &T {
    const TYPE: Type = T::TYPE;
    const ARRAY: Type = T::ARRAY;
}

impl<T: SqlType> SqlType for Option<T> {
    const TYPE: Type = T::TYPE;
    const ARRAY: Type = T::ARRAY;
}

impl<T: SqlType> SqlType for Vec<T> {
    const TYPE: Type = T::ARRAY;
    const ARRAY: Type = T::ARRAY;
}

/// Implements the conversions for types that are sent to Postgres as a simpler type.
macro_rules! carried_as {
    ($plain:ty, $scalar:ident, $array:ident, $to:expr, $from:expr; $($name:ty),+) => {$(
        sql_types!($name => $scalar, $array;);

        impl ToSql for $name {
            fn to_sql(&self, kind: &Type, out: &mut BytesMut) -> Converted<IsNull> {
                let to: fn(Self) -> $plain = $to;
                to(*self).to_sql(kind, out)
            }

            accepts!($scalar);
            to_sql_checked!();
        }

        impl FromSql<'_> for $name {
            fn from_sql(kind: &Type, raw: &[u8]) -> Converted<Self> {
                let from: fn($plain) -> Option<Self> = $from;
                Ok(from(FromSql::from_sql(kind, raw)?).ok_or("a word that this release does not know")?)
            }

            accepts!($scalar);
        }
    )+};
}

carried_as!(i64, INT8, INT8_ARRAY, |id| id.0, |id| Some(Self(id)); OurLicenseId, OurEventId, StoreLicenseId, SubscriptionId);
carried_as!(
    String, TEXT, TEXT_ARRAY, |word| word.word().to_owned(), |word| Self::from_word(&word);
    Reason, Source, TargetKind, EventStatus, Outcome, Cause, Action, Conflict, WriteResult, NewKey, KeyState,
    AccountEvent, ActivationStep
);

impl FromSql<'_> for StoredJson {
    fn from_sql(kind: &Type, raw: &[u8]) -> Converted<Self> {
        Ok(Json::from_sql(kind, raw)?.0)
    }

    accepts!(JSONB);
}

/// A duration that is sent to Postgres as an `interval` of microseconds, with zero days and months. Days are avoided
/// because Postgres treats them as calendar days, which last 23 or 25 hours when daylight saving time begins or ends.
#[derive(Debug)]
pub struct Interval(pub Duration);

impl ToSql for Interval {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Converted<IsNull> {
        out.put_i64(self.0.as_micros().try_into()?);
        out.put_i64(0);
        Ok(IsNull::No)
    }

    accepts!(INTERVAL);
    to_sql_checked!();
}

use super::connect::timed_out;
use deadpool_postgres::PoolError;
use std::error::Error;
use tokio_postgres::error::SqlState;

pub type Result<T> = std::result::Result<T, DbError>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum DbError {
    /// Postgres cannot be used now, for example because it is down, slow or read-only, or has run out of disk, memory
    /// or connections. The same statement may work later. An error that the driver itself raises while it runs a
    /// statement, such as a lost connection, also gets this variant.
    #[error("the database is unavailable: {0}")]
    Unavailable(String),
    #[error("the database refuses the login: {0}; correct the [database] settings, or create the role and database")]
    Login(String),
    #[error("{0}")]
    Schema(String),
    /// The database role lacks a privilege. The message deliberately does not suggest a `GRANT` on the table that
    /// Postgres names, because that table may hold the license keys, and the grant would let the role read them.
    #[error("the database role lacks a right ({0}); connect as the role that owns the database")]
    Denied(String),
    #[error("a lock is in the way: {0}")]
    Locked(String),
    /// The statement conflicted with another transaction, and can be tried again. Any violation of a unique constraint
    /// counts as such a conflict.
    #[error("another change got in the way ({0}); try again")]
    Raced(String),
    #[error("the database refused a statement: {0}")]
    Refused(String),
}

impl From<tokio_postgres::Error> for DbError {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::from(&error)
    }
}

impl From<&tokio_postgres::Error> for DbError {
    fn from(error: &tokio_postgres::Error) -> Self {
        let Some(reported) = error.as_db_error() else {
            // The driver's own message is only a heading, such as "error connecting to server", so append the
            // underlying cause.
            let cause = crate::tls::certificate_refusal(error).or_else(|| error.source().map(ToString::to_string));
            let cause = cause.map(|cause| format!(": {cause}")).unwrap_or_default();
            return Self::Unavailable(format!("{error}{cause}"));
        };
        // Keep Postgres's message but drop the error's detail, which may quote a whole table row, including a license
        // key.
        let (state, message) = (reported.code(), reported.message().to_owned());
        match state.code().get(..2) {
            Some("08" | "25" | "53" | "57" | "58") => Self::Unavailable(message),
            Some("28" | "3D") => Self::Login(message),
            _ if *state == SqlState::INSUFFICIENT_PRIVILEGE && reported.routine() == Some("InitTempTableNamespace") => {
                Self::Schema(format!("{message}; grant the role TEMPORARY on that database"))
            }
            _ if *state == SqlState::INSUFFICIENT_PRIVILEGE => Self::Denied(message),
            _ if *state == SqlState::LOCK_NOT_AVAILABLE => Self::Locked(message),
            Some("40") => Self::Raced(message),
            _ if *state == SqlState::UNIQUE_VIOLATION => Self::Raced(message),
            _ => Self::Refused(message),
        }
    }
}

impl From<PoolError> for DbError {
    fn from(error: PoolError) -> Self {
        match error {
            PoolError::Backend(error) => Self::at_login(&error),
            _ => Self::Unavailable("all connections to it stayed busy".into()),
        }
    }
}

/// Returns whether a new Postgres connection was refused because of a connection limit of the role, the database, the
/// server or PgBouncer.
pub(super) fn refuses_more_connections(error: &tokio_postgres::Error) -> bool {
    error.as_db_error().is_some_and(|reported| {
        *reported.code() == SqlState::TOO_MANY_CONNECTIONS || reported.message().contains("no more connections allowed")
    })
}

impl DbError {
    /// Returns whether the error may go away by itself, so that the same statement is worth trying again later.
    pub fn may_pass(&self) -> bool {
        matches!(self, Self::Unavailable(_) | Self::Locked(_) | Self::Raced(_))
    }

    /// Classifies an error from opening a Postgres connection. The result is `Login` if the credentials, the database
    /// name or the right to connect was refused, and `Unavailable` otherwise.
    pub(super) fn at_login(error: &tokio_postgres::Error) -> Self {
        // A timeout is recognised by its text, because the driver keeps an error's kind private.
        if error.to_string() == timed_out().to_string() {
            return Self::Unavailable("no login within the URL's connect_timeout".into());
        }
        // PgBouncer uses the same SQLSTATE whether it refuses a wrong password or has no connection free. Only the text
        // of its message tells these cases apart.
        let pooler_refuses_login = error.as_db_error().is_some_and(|reported| {
            let has = |words| reported.message().contains(words);
            *reported.code() == SqlState::PROTOCOL_VIOLATION
                && ["authentication failed", "empty password", "no such user", "no such database"].into_iter().any(has)
        });
        match error.into() {
            Self::Unavailable(message) if refuses_more_connections(error) => Self::Unavailable(format!(
                "{message}; raise that limit, or lower database.connections until all instances together leave one free"
            )),
            Self::Unavailable(message) if pooler_refuses_login => Self::Login(message),
            Self::Login(message) | Self::Denied(message) => Self::Login(message),
            Self::Unavailable(message) | Self::Refused(message) => Self::Unavailable(message),
            other => Self::Unavailable(other.to_string()),
        }
    }
}

use std::error::Error;
use tokio_postgres::error::SqlState;

pub type Result<T> = std::result::Result<T, DbError>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum DbError {
    /// Down, slow, read-only or out of room. The same statement may work later.
    #[error("the database is unavailable: {0}")]
    Unavailable(String),
    #[error("the database refuses the login: {0}; correct the [database] settings, or create the role and database")]
    Login(String),
    #[error("{0}")]
    Schema(String),
    #[error("the database role lacks a right ({0}); make it the database's owner, or GRANT it what is named")]
    Denied(String),
    /// Another transaction got there first.
    #[error("another change got in the way ({0}); try again")]
    Raced(String),
    #[error("the database refused a statement: {0}")]
    Refused(String),
}

impl From<tokio_postgres::Error> for DbError {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(reported) = error.as_db_error() else {
            // The driver's own text is only a heading, such as "error connecting to server".
            let cause = crate::tls::certificate_refusal(&error).or_else(|| error.source().map(ToString::to_string));
            let cause = cause.map(|cause| format!(": {cause}")).unwrap_or_default();
            return Self::Unavailable(format!("{error}{cause}"));
        };
        // Never the detail, which may quote a row with its key.
        let (state, message) = (reported.code(), reported.message().to_owned());
        match state.code().get(..2) {
            Some("08" | "25" | "53" | "57" | "58") => Self::Unavailable(message),
            Some("28" | "3D") => Self::Login(message),
            _ if *state == SqlState::INSUFFICIENT_PRIVILEGE => Self::Denied(message),
            Some("40") => Self::Raced(message),
            _ if *state == SqlState::UNIQUE_VIOLATION => Self::Raced(message),
            _ => Self::Refused(message),
        }
    }
}

impl From<deadpool_postgres::PoolError> for DbError {
    fn from(error: deadpool_postgres::PoolError) -> Self {
        let deadpool_postgres::PoolError::Backend(error) = error else {
            return Self::Unavailable(
                "no connection came in time; if a login is slow, raise connect_timeout in its URL".into(),
            );
        };
        // PgBouncer has one code for all that it refuses, and other poolers say XX000 when they are full.
        let is_about_login = |message: &str| {
            ["authentication failed", "password missing", "no such user", "no such database"]
                .iter()
                .any(|words| message.contains(words))
        };
        match error.into() {
            Self::Unavailable(message) | Self::Refused(message) if is_about_login(&message) => Self::Login(message),
            Self::Denied(message) => Self::Login(message),
            Self::Refused(message) => Self::Unavailable(message),
            error => error,
        }
    }
}

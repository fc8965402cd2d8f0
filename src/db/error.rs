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
            let cause = error.source().map(|cause| format!(": {cause}")).unwrap_or_default();
            return Self::Unavailable(format!("{error}{cause}"));
        };
        // Never the detail, which may quote a row with its key.
        let (state, message) = (reported.code(), reported.message().to_owned());
        match state.code().get(..2) {
            Some("08" | "25" | "53" | "57" | "58") => Self::Unavailable(message),
            Some("28" | "3D") => Self::Login(message),
            Some("40") => Self::Raced(message),
            _ if *state == SqlState::UNIQUE_VIOLATION => Self::Raced(message),
            _ => Self::Refused(message),
        }
    }
}

impl From<deadpool_postgres::PoolError> for DbError {
    fn from(error: deadpool_postgres::PoolError) -> Self {
        match error {
            deadpool_postgres::PoolError::Backend(error) => error.into(),
            _ => Self::Unavailable("no connection came in time".into()),
        }
    }
}

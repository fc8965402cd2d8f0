//! Connections, and the one way a statement is run.

use super::statement::{FromRow, Mode, Only, Statement};
use super::{DbError, Result};
use crate::config::Server;
use deadpool_postgres::{Manager, Object, Pool, Runtime};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use tokio_postgres::{Client, Row, types::FromSql};
use tokio_postgres_rustls::MakeRustlsConnect;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const RACE_RETRIES: usize = 3;

/// Settings are made for each transaction, because a pooler does not keep a session's. The idle
/// timeout frees the locks of an instance that froze between two messages.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL jit = off;
    SET LOCAL idle_in_transaction_session_timeout = '10s';";
/// A queue's statistics are always out of date, and only an index scan unlinks dead rows as it goes.
const INDEX_PLANS: &str = "SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off;
    SET LOCAL enable_mergejoin = off; SET LOCAL enable_hashjoin = off;";
/// Leaves a stronger setting, such as `remote_apply`, alone.
const DURABLE: &str =
    "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off';";
const NOT_DURABLE: &str = "SET LOCAL synchronous_commit = off;";

/// A server, from which each part of the daemon makes a pool that no other can exhaust.
pub struct Postgres {
    server: Server,
    schema_known: Arc<AtomicBool>,
}

#[derive(Clone)]
pub struct Db {
    pool: Pool,
    timeout: Duration,
    schema_known: Arc<AtomicBool>,
}

impl Postgres {
    /// Connects to nothing yet.
    pub fn new(mut server: Server) -> Self {
        if server.connection.get_application_name().is_none() {
            server.connection.application_name("entitled");
        }
        server.connection.keepalives_idle(Duration::from_secs(30));
        if server.connection.get_hosts().len() > 1 && server.connection.get_connect_timeout().is_none() {
            // Leaves time for the next host.
            server.connection.connect_timeout(Duration::from_secs(1));
        }
        Self { server, schema_known: Arc::default() }
    }

    /// A connection dies with the runtime that opened it, so use each pool on one thread.
    pub fn pool(&self, size: usize, timeout: Duration) -> Db {
        let manager = Manager::new(self.server.connection.clone(), MakeRustlsConnect::new(self.server.tls.clone()));
        let pool = Pool::builder(manager)
            .max_size(size)
            .queue_mode(deadpool_postgres::QueueMode::Lifo)
            .runtime(Runtime::Tokio1)
            .create_timeout(Some(CONNECT_TIMEOUT))
            .wait_timeout(Some(timeout))
            .build()
            .expect("a pool that names its runtime builds");
        Db { pool, timeout, schema_known: self.schema_known.clone() }
    }
}

impl Db {
    pub fn schema_known(&self) -> bool {
        self.schema_known.load(Ordering::Relaxed)
    }

    /// Closes the idle connections, so that the next statement finds whichever server is primary now.
    pub fn reconnect(&self) {
        self.pool.retain(|_, _| false);
    }

    pub(super) fn trust_schema(&self) {
        self.schema_known.store(true, Ordering::Relaxed);
    }

    pub(super) async fn all<T: FromRow>(&self, statement: Statement<'_>) -> Result<Vec<T>> {
        self.rows(statement).await?.iter().map(T::from_row).collect()
    }

    pub(super) async fn first<T: FromRow>(&self, statement: Statement<'_>) -> Result<Option<T>> {
        self.rows(statement).await?.first().map(T::from_row).transpose()
    }

    pub(super) async fn one<T: FromRow>(&self, statement: Statement<'_>) -> Result<T> {
        self.first(statement).await?.ok_or_else(|| DbError::Refused("it returned no row".into()))
    }

    /// The first column of the only row.
    pub(super) async fn value<T: for<'a> FromSql<'a>>(&self, statement: Statement<'_>) -> Result<T> {
        self.one(statement).await.map(|Only(value)| value)
    }

    pub(super) async fn run(&self, statement: Statement<'_>) -> Result<()> {
        self.rows(statement).await.map(drop)
    }

    pub(super) async fn rows(&self, statement: Statement<'_>) -> Result<Vec<Row>> {
        if !self.schema_known() {
            return Err(DbError::Unavailable("it has not been reached since the start".into()));
        }
        retrying_races(|| self.attempt(statement)).await
    }

    pub(super) async fn attempt(&self, statement: Statement<'_>) -> Result<Vec<Row>> {
        let client = self.pool.get().await?;
        let result = tokio::time::timeout(self.timeout, self.pipelined(&client, statement))
            .await
            .unwrap_or_else(|_| Err(DbError::Unavailable(format!("no answer within {:?}", self.timeout))));
        if let Err(DbError::Unavailable(_)) = result {
            // A dead link or a demoted primary looks healthy to the pool, and its idle twins are no better.
            drop(Object::take(client));
            self.reconnect();
        }
        result
    }

    /// One round trip, in which no lock waits on this process.
    async fn pipelined(&self, client: &Client, statement: Statement<'_>) -> Result<Vec<Row>> {
        if statement.mode == Mode::Alone {
            return query(client, statement).await;
        }
        let begin = self.begin(statement.mode);
        let (begun, rows, committed) = tokio::join!(
            biased;
            client.batch_execute(&begin),
            query(client, statement),
            client.batch_execute("COMMIT"),
        );
        begun?;
        let rows = rows?;
        committed?;
        Ok(rows)
    }

    fn begin(&self, mode: Mode) -> String {
        let plans = if mode == Mode::Request { "" } else { INDEX_PLANS };
        let commit = if mode == Mode::Unflushed { NOT_DURABLE } else { DURABLE };
        format!("{BEGIN} SET LOCAL statement_timeout = {}; {plans} {commit}", self.timeout.as_millis())
    }

    /// For the two jobs that take several statements. The connection leaves the pool, so dropping it rolls back.
    pub(super) async fn long_transaction(&self) -> Result<deadpool_postgres::ClientWrapper> {
        let client = Object::take(self.pool.get().await?);
        let begin = format!("{} SET LOCAL statement_timeout = 0;", self.begin(Mode::Request));
        tokio::time::timeout(CONNECT_TIMEOUT, client.batch_execute(&begin))
            .await
            .map_err(|_| DbError::Unavailable("no answer".into()))??;
        Ok(client)
    }
}

pub(super) async fn retrying_races<T, F: Future<Output = Result<T>>>(attempt: impl Fn() -> F) -> Result<T> {
    for _ in 0..RACE_RETRIES {
        match attempt().await {
            Err(DbError::Raced(_)) => {}
            result => return result,
        }
    }
    attempt().await
}

pub(super) async fn query(client: &Client, statement: Statement<'_>) -> Result<Vec<Row>> {
    let typed: Vec<_> = statement.parameters.iter().map(|parameter| parameter.typed()).collect();
    Ok(client.query_typed(statement.sql, &typed).await?)
}

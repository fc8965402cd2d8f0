//! The connection pools, and the code that runs a statement on a pooled connection.

use super::abandoned::RunningStatement;
use super::connect::Connector;
use super::rationing::{Connection, Rationing, Share, is_young};
use super::statement::{FromRow, Mode, Only, Statement};
use super::{DbError, Result};
use crate::config::Server;
use deadpool_postgres::{ClientWrapper, Hook, HookError, Manager, ManagerConfig, Pool, QueueMode, Runtime};
use futures_util::TryStreamExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio_postgres::{Client, Config, Row, types::FromSql};

const BEGIN_TIMEOUT: Duration = Duration::from_secs(3);
/// The size limit of a page of rows. No more rows are added once a page has reached this many bytes. The row that
/// crosses the limit is kept, so a page can be larger than the limit by up to one row.
const PAGE_BYTES: usize = 2 * 1024 * 1024;
pub(super) const RACE_RETRIES: usize = 3;

/// The SQL that begins each transaction. The settings are repeated in every transaction, because a pooler in
/// transaction mode may run each transaction in a different Postgres session. If an instance freezes in the middle of a
/// transaction, the idle timeout makes Postgres end that transaction and free its locks.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL jit = off;
    SET LOCAL idle_in_transaction_session_timeout = '10s';";
/// Settings that make the planner use plain index scans, for two reasons. First, a queue table such as the inbox
/// changes so fast that its statistics are usually out of date, and would mislead the planner. Second, a plain index
/// scan marks the index entries of dead rows, so that later scans can skip those entries. A bitmap scan does not mark
/// them.
const INDEX_PLANS: &str = "SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off;
    SET LOCAL enable_mergejoin = off; SET LOCAL enable_hashjoin = off;";
/// Makes the commit wait for the disk, by turning `synchronous_commit` on if it is off. Any other value, such as
/// `remote_apply`, already waits for the disk and is left alone.
const DURABLE: &str =
    "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off';";
const NOT_DURABLE: &str = "SET LOCAL synchronous_commit = off;";

/// One Postgres server, for which the daemon makes several connection pools. Each kind of work gets its own pool, so
/// that one kind cannot use up the connections that another kind needs.
pub struct Postgres {
    config: Config,
    connector: Connector,
    refused_login: Arc<OnceLock<DbError>>,
    schema_known: Arc<AtomicBool>,
    rationing: Arc<Rationing>,
}

/// The rows that a statement returned. If the statement was run with a size limit, such as `PAGE_BYTES`, the row that
/// reaches the limit is the last row kept.
pub struct Rows<T> {
    pub rows: Vec<T>,
    /// True if further rows were left out because of the size limit.
    pub cut: bool,
}

#[derive(Clone)]
pub struct Db {
    share: Share,
    connector: Connector,
    refused_login: Arc<OnceLock<DbError>>,
    timeout: Duration,
    schema_known: Arc<AtomicBool>,
    /// The name of the person or token that is acting. The audit trail records this name as the author of the entries
    /// that this `Db`'s statements add. A statement in `Mode::Alone` is sent without the name.
    actor: Option<Arc<str>>,
    searching: Arc<Semaphore>,
}

impl Postgres {
    /// Prepares to connect to `server`. No connection is opened until a statement needs it.
    pub fn new(server: Server) -> Self {
        Self {
            config: server.connection,
            connector: Connector::new(server.tls),
            refused_login: Arc::default(),
            schema_known: Arc::default(),
            rationing: Arc::default(),
        }
    }

    /// Returns a new pool of up to `size` connections. Use each pool on one thread only. Each thread has its own Tokio
    /// runtime, and a connection stops working when the runtime that opened it shuts down.
    pub fn pool(&self, size: usize, timeout: Duration) -> Db {
        self.build_pool(size, timeout, true)
    }

    /// Returns the pool for storing webhooks, which has one connection. When Postgres allows too few connections, the
    /// other pools take turns on them (see `rationing`), but this pool never waits for a turn.
    pub fn pool_for_deliveries(&self, timeout: Duration) -> Db {
        self.build_pool(1, timeout, false)
    }

    fn build_pool(&self, size: usize, timeout: Duration, needs_turn: bool) -> Db {
        let manager = Manager::from_connect(self.config.clone(), self.connector.clone(), ManagerConfig::default());
        let pool = Pool::builder(manager)
            .pre_recycle(Hook::sync_fn(|_, metrics| {
                if is_young(metrics) { Ok(()) } else { Err(HookError::message("the connection is old")) }
            }))
            .max_size(size)
            .queue_mode(QueueMode::Lifo)
            .runtime(Runtime::Tokio1)
            .wait_timeout(Some(timeout))
            .build()
            .expect("a pool that names its runtime builds");
        Db {
            share: Share::new(pool, needs_turn, self.rationing.clone()),
            connector: self.connector.clone(),
            refused_login: self.refused_login.clone(),
            timeout,
            schema_known: self.schema_known.clone(),
            actor: None,
            searching: Semaphore::new(1).into(),
        }
    }
}

impl Db {
    pub fn acting_as(&self, actor: Arc<str>) -> Self {
        Self { actor: Some(actor), ..self.clone() }
    }

    pub(super) fn within(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    pub fn schema_known(&self) -> bool {
        self.schema_known.load(Ordering::Relaxed)
    }

    /// Returns the first error with which Postgres refused the credentials or the database name, or `None` if there has
    /// been no such refusal. All of the server's pools share this record.
    pub fn refused_login(&self) -> Option<DbError> {
        self.refused_login.get().cloned()
    }

    /// Closes the idle connections, so that the next statement finds whichever server is primary now.
    pub fn reconnect(&self) {
        self.share.close_idle();
    }

    pub(super) fn share(&self) -> &Share {
        &self.share
    }

    /// Returns the permit to run a search that may read every license. The pool has only one such permit, so this
    /// function waits until any other search has finished. Running these searches one at a time leaves connections and
    /// Postgres's CPU cores free for other statements.
    pub(super) async fn permit_to_search(&self) -> Result<SemaphorePermit<'_>> {
        let permit = tokio::time::timeout(self.timeout, self.searching.acquire()).await;
        permit
            .ok()
            .and_then(|permit| permit.ok())
            .ok_or_else(|| DbError::Unavailable("it is busy with other lists".into()))
    }

    pub(super) fn trust_schema(&self) {
        self.schema_known.store(true, Ordering::Relaxed);
    }

    pub(super) async fn all<T: FromRow>(&self, statement: Statement<'_>) -> Result<Vec<T>> {
        self.rows(statement).await?.iter().map(T::from_row).collect()
    }

    /// Works like `all`, but may be used before the schema has been checked or even exists.
    pub(super) async fn all_without_schema<T: FromRow>(&self, statement: Statement<'_>) -> Result<Vec<T>> {
        retrying_races(|| self.attempt(usize::MAX, statement)).await?.rows.iter().map(T::from_row).collect()
    }

    pub(super) async fn first<T: FromRow>(&self, statement: Statement<'_>) -> Result<Option<T>> {
        self.rows(statement).await?.first().map(T::from_row).transpose()
    }

    pub(super) async fn one<T: FromRow>(&self, statement: Statement<'_>) -> Result<T> {
        self.first(statement).await?.ok_or_else(|| DbError::Refused("it returned no row".into()))
    }

    /// Returns the first column of the statement's first row, and fails if there is no row.
    pub(super) async fn value<T: for<'a> FromSql<'a>>(&self, statement: Statement<'_>) -> Result<T> {
        self.one(statement).await.map(|Only(value)| value)
    }

    pub(super) async fn run(&self, statement: Statement<'_>) -> Result<()> {
        self.rows(statement).await.map(drop)
    }

    /// Returns the statement's rows, and stops once they have reached `PAGE_BYTES`. Use this for rows that hold a
    /// store's JSON, which can be large.
    pub(super) async fn page<T: FromRow>(&self, statement: Statement<'_>) -> Result<Rows<T>> {
        let Rows { rows, cut } = self.raw_page(statement).await?;
        Ok(Rows { rows: rows.into_iter().map(|row| T::from_row(&row)).collect::<Result<_>>()?, cut })
    }

    pub(super) async fn raw_page(&self, statement: Statement<'_>) -> Result<Rows<Row>> {
        self.rows_within(PAGE_BYTES, statement).await
    }

    pub(super) async fn rows(&self, statement: Statement<'_>) -> Result<Vec<Row>> {
        Ok(self.rows_within(usize::MAX, statement).await?.rows)
    }

    async fn rows_within(&self, bytes: usize, statement: Statement<'_>) -> Result<Rows<Row>> {
        if !self.schema_known() {
            return Err(DbError::Unavailable("it has not been reached since the start".into()));
        }
        retrying_races(|| self.attempt(bytes, statement)).await
    }

    async fn connection(&self) -> Result<Connection> {
        self.share.connection(self.timeout).await.inspect_err(|error| {
            if matches!(error, DbError::Login(_)) {
                self.refused_login.get_or_init(|| error.clone());
            }
        })
    }

    pub(super) async fn attempt(&self, bytes: usize, statement: Statement<'_>) -> Result<Rows<Row>> {
        let running = RunningStatement::new(self.connection().await?, &self.connector);
        let result = match tokio::time::timeout(self.timeout, self.pipelined(running.client(), bytes, statement)).await
        {
            Ok(result) => {
                running.finish(!matches!(result, Err(DbError::Unavailable(_))));
                result
            }
            Err(_) => Err(DbError::Unavailable(format!(
                "no answer within {:?}, as when a table is locked or a synchronous standby is away",
                self.timeout
            ))),
        };
        if let Err(DbError::Unavailable(_)) = result {
            // The database is unavailable on this connection, so close the pool's idle connections, which probably lead
            // to the same server. The pool would not drop them by itself, because a connection over a dead link, or to
            // a demoted primary, still looks healthy.
            self.reconnect();
        }
        result
    }

    /// Sends `BEGIN`, the statement and `COMMIT` in one round trip, so that no lock is held while Postgres waits for
    /// this process. A statement in `Mode::Alone` is sent without `BEGIN` and `COMMIT`.
    async fn pipelined(&self, client: &Client, bytes: usize, statement: Statement<'_>) -> Result<Rows<Row>> {
        if statement.mode == Mode::Alone {
            return query_within(client, bytes, statement).await;
        }
        let (begun, named, rows, committed) = tokio::join!(
            biased;
            async { client.batch_execute(&self.begin(statement.mode)).await },
            self.name_actor(client),
            query_within(client, bytes, statement),
            client.batch_execute("COMMIT"),
        );
        begun?;
        named?;
        let rows = rows?;
        committed?;
        Ok(rows)
    }

    async fn name_actor(&self, client: &Client) -> Result<()> {
        let Some(actor) = self.actor.as_deref() else { return Ok(()) };
        query(client, sql!(Alone, "audit/act_as", actor)).await.map(drop)
    }

    fn begin(&self, mode: Mode) -> String {
        let plans = if mode == Mode::Request { "" } else { INDEX_PLANS };
        let commit = if mode == Mode::Unflushed { NOT_DURABLE } else { DURABLE };
        format!("{BEGIN} SET LOCAL statement_timeout = {}; {plans} {commit}", self.timeout.as_millis())
    }

    /// Begins a transaction for a job of several statements, which run without a statement timeout. The connection is
    /// taken out of the pool, so dropping the returned client closes the connection and rolls back an uncommitted
    /// transaction.
    pub(super) async fn long_transaction(&self) -> Result<ClientWrapper> {
        let connection = self.connection().await?.detach();
        let begin = format!("{} SET LOCAL statement_timeout = 0;", self.begin(Mode::Request));
        tokio::time::timeout(BEGIN_TIMEOUT, connection.batch_execute(&begin))
            .await
            .map_err(|_| DbError::Unavailable("no answer".into()))??;
        self.name_actor(&connection).await?;
        Ok(connection)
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
    Ok(query_within(client, usize::MAX, statement).await?.rows)
}

async fn query_within(client: &Client, bytes: usize, statement: Statement<'_>) -> Result<Rows<Row>> {
    let typed: Vec<_> = statement.parameters.iter().map(|parameter| parameter.typed()).collect();
    let mut stream = std::pin::pin!(client.query_typed_raw(statement.sql, typed).await?);
    let (mut rows, mut taken) = (Vec::new(), 0);
    while let Some(row) = stream.try_next().await? {
        if taken >= bytes {
            // Read and discard the remaining rows. Otherwise the next statement on this connection would have to wait
            // until they had all arrived.
            while stream.try_next().await?.is_some() {}
            return Ok(Rows { rows, cut: true });
        }
        taken += row.raw_size_bytes();
        rows.push(row);
    }
    Ok(Rows { rows, cut: false })
}

//! Cancels a SQL statement whose caller has stopped waiting for it. The statement's connection keeps its slot in the
//! pool while the statement is being cancelled. Closing the connection without cancelling would not be enough: by
//! default, a statement that waits for a lock or a standby goes on waiting in Postgres after its client has gone.

use super::cancel;
use super::connect::Connector;
use super::rationing::Connection;
use std::time::Duration;
use tokio::time::timeout;

/// How long an abandoned statement may run on before it is cancelled. Most end by themselves within this time, and
/// their connections then go back to the pool.
const BEFORE_CANCELLING: Duration = Duration::from_millis(100);
/// How long to keep trying to cancel a statement. After this time the server is assumed to be unreachable, and the
/// connection is closed anyway.
const CANCEL_WITHIN: Duration = Duration::from_millis(800);

/// Holds a connection while a statement runs. If a `RunningStatement` is dropped before `finish` is called, the
/// statement counts as abandoned, and a background task ends it.
pub struct RunningStatement<'a> {
    connection: Option<Connection>,
    /// The connector is needed for cancelling, because a cancel request opens a connection of its own.
    connector: &'a Connector,
}

impl<'a> RunningStatement<'a> {
    pub fn new(connection: Connection, connector: &'a Connector) -> Self {
        Self { connection: Some(connection), connector }
    }

    pub fn client(&self) -> &tokio_postgres::Client {
        &self.connection.as_ref().expect("only `finish` and `drop` take it").client
    }

    /// Gives the connection back to the pool if `reusable` is true, and closes the connection otherwise.
    pub fn finish(mut self, reusable: bool) {
        self.connection.take().filter(|_| !reusable).map(Connection::detach);
    }
}

impl Drop for RunningStatement<'_> {
    fn drop(&mut self) {
        if let (Some(connection), Ok(runtime)) = (self.connection.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(end_statement(connection, self.connector.clone()));
        }
    }
}

async fn end_statement(connection: Connection, connector: Connector) {
    let is_idle = async || timeout(BEFORE_CANCELLING, connection.client.batch_execute("")).await.is_ok();
    if is_idle().await {
        return;
    }
    // Repeat the cancel request until the connection is idle. One round trip can hold several statements, and Postgres
    // ignores a request that arrives between two of them.
    let token = connection.client.cancel_token();
    let cancel = async {
        cancel::send(&token, &connector).await;
        while !is_idle().await {
            cancel::send(&token, &connector).await;
        }
    };
    timeout(CANCEL_WITHIN, cancel).await.ok();
    // Close the connection instead of returning it to the pool. A cancel request may still be on its way, and would
    // cancel the statement of the connection's next user.
    drop(connection.detach());
}

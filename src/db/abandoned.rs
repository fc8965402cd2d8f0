//! Ends a statement whose caller has stopped waiting, before the statement's place in the pool is given to another
//! caller. Closing the connection would not be enough, because Postgres goes on waiting for a lock or a standby without
//! its client.

use super::cancel;
use super::connect::Connector;
use super::rationing::Connection;
use std::time::Duration;
use tokio::time::timeout;

/// Most abandoned statements end by themselves within this time. Their connections then go back to the pool.
const BEFORE_CANCELLING: Duration = Duration::from_millis(100);
/// A server that has not ended the statement within this time is taken to be out of reach.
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
    // Postgres ignores a cancel request that arrives between two statements, so the request is repeated.
    let token = connection.client.cancel_token();
    let cancel = async {
        cancel::send(&token, &connector).await;
        while !is_idle().await {
            cancel::send(&token, &connector).await;
        }
    };
    timeout(CANCEL_WITHIN, cancel).await.ok();
    // The connection is closed, because a cancel request that is still on its way would hit the connection's next user.
    drop(connection.detach());
}

//! An inbox row from its claim to the end of its lease.

use super::statement::{FromRow, Interval, column, field};
use super::verdicts::Subject;
use super::{Db, Result};
use crate::config::Checks;
use crate::policy::backoff::Retry;
use jiff::Timestamp;
use std::time::Duration;
use tokio_postgres::Row;
use uuid::Uuid;

#[derive(Clone, Copy, Debug, Default)]
pub struct Lease {
    pub id: i64,
    pub token: Uuid,
    pub attempts: i32,
    pub background: bool,
}

/// How much a validator can take.
#[derive(Clone, Copy, Debug, Default)]
pub struct Room {
    pub urgent: usize,
    pub background: usize,
    pub licenses_a_turn: usize,
}

#[derive(Default)]
pub struct Claimed {
    pub lease: Lease,
    pub source: String,
    pub created_at: Timestamp,
    pub mapped: bool,
    /// Set when the row has more licenses than this turn: the id after which the next turn starts.
    pub next_turn_after: Option<i64>,
    pub earlier_turns: bool,
    /// Why one of its licenses got no verdict in this attempt.
    pub fault: Option<String>,
    /// The subscription that a renewal says its license belongs to.
    pub renewed_subscription: Option<i64>,
    pub licenses: Vec<Subject>,
}

#[derive(Debug)]
pub struct Finished {
    pub lease: Lease,
    pub outcome: &'static str,
}

#[derive(Debug)]
pub struct HandedBack {
    pub lease: Lease,
    pub next_turn_after: Option<i64>,
    pub fault: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub lease: Lease,
    pub cause: String,
}

pub struct SpentAttempt {
    pub store: String,
    pub event_id: Uuid,
    pub license_id: Option<i64>,
    pub attempts: i32,
    pub cause: String,
    pub failed: bool,
}

pub struct StoreWithWork {
    pub store: String,
    pub probe: bool,
    /// No pending row was older.
    pub low_water: Timestamp,
}

from_row!(Lease { id, token, attempts, background });
from_row!(SpentAttempt { store, event_id, license_id, attempts, cause, failed });
from_row!(StoreWithWork { store, probe, low_water });

impl Db {
    pub async fn stores_with_work(&self) -> Result<Vec<StoreWithWork>> {
        self.all(sql!(Repeatable, "stores_with_work"), &[]).await
    }

    pub async fn claim(&self, store: &str, room: Room, low_water: Timestamp, checks: &Checks) -> Result<Vec<Claimed>> {
        let token = Uuid::new_v4();
        let [urgent, background, turn] = [room.urgent, room.background, room.licenses_a_turn].map(|count| count as i64);
        let (lease, settle) = (Interval(checks.lease), Interval(checks.settle));
        let lines = self
            .rows(
                sql!(Repeatable, "claim_rows"),
                &[&store, &urgent, &background, &token, &lease, &turn, &settle, &low_water],
            )
            .await?;

        let mut rows: Vec<Claimed> = Vec::with_capacity(lines.len());
        for line in &lines {
            let id = field(line, "inbox_id")?;
            if rows.last().is_none_or(|row| row.lease.id != id) {
                rows.push(claimed(line, id, token)?);
            }
            if let (Some(row), Some(license)) = (rows.last_mut(), field::<Option<i64>>(line, "id")?) {
                row.licenses.push(Subject::from_row(line)?);
                if row.licenses.len() == room.licenses_a_turn && field(line, "fans_out")? {
                    row.next_turn_after = Some(license);
                }
            }
        }
        Ok(rows)
    }

    pub async fn renew_leases(&self, leases: &[Lease], length: Duration) -> Result<()> {
        let (ids, tokens) = (column(leases, |lease| lease.id), column(leases, |lease| lease.token));
        self.run(sql!(Repeatable, "renew_leases_if_held"), &[&ids, &tokens, &Interval(length)]).await
    }

    pub async fn finish(&self, store: &str, rows: &[Finished]) -> Result<()> {
        let (ids, tokens) = (column(rows, |row| row.lease.id), column(rows, |row| row.lease.token));
        self.run(sql!(Repeatable, "finish_rows_if_held"), &[&store, &ids, &tokens, &column(rows, |row| row.outcome)])
            .await
    }

    pub async fn hand_back(&self, rows: &[HandedBack]) -> Result<()> {
        let (ids, tokens) = (column(rows, |row| row.lease.id), column(rows, |row| row.lease.token));
        let (cursors, faults) = (column(rows, |row| row.next_turn_after), column(rows, |row| row.fault.as_deref()));
        self.run(sql!(Durable, "hand_back_rows_if_held"), &[&ids, &tokens, &cursors, &faults]).await
    }

    pub async fn expired_leases(&self, limit: i64) -> Result<Vec<Lease>> {
        self.all(sql!(Repeatable, "expired_leases"), &[&limit]).await
    }

    pub async fn spend_attempts(
        &self,
        rows: &[(Failure, Retry)],
        leases_expired: bool,
        shortest_wait: Duration,
    ) -> Result<Vec<SpentAttempt>> {
        self.all(
            sql!(Durable, "spend_attempts"),
            &[
                &column(rows, |(failure, _)| failure.lease.id),
                &column(rows, |(failure, _)| failure.lease.token),
                &column(rows, |(failure, _)| failure.cause.as_str()),
                &column(rows, |(_, retry)| Interval(retry.delay)),
                &column(rows, |(_, retry)| retry.last),
                &leases_expired,
                &Interval(shortest_wait),
            ],
        )
        .await
    }
}

fn claimed(line: &Row, id: i64, token: Uuid) -> Result<Claimed> {
    let renewed_subscription: Option<serde_json::Value> = field(line, "renewed_subscription")?;
    Ok(Claimed {
        lease: Lease { id, token, attempts: field(line, "attempts")?, background: field(line, "background")? },
        source: field(line, "source")?,
        created_at: field(line, "created_at")?,
        mapped: field(line, "mapped")?,
        next_turn_after: None,
        earlier_turns: field::<i64>(line, "fan_out_after")? > 0,
        fault: field(line, "fan_out_fault")?,
        renewed_subscription: renewed_subscription.as_ref().and_then(crate::woonoow::store_id),
        licenses: Vec::with_capacity(1),
    })
}

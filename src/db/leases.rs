//! An inbox row from its claim to the end of its lease.

use super::statement::{column, field};
use super::types::Interval;
use super::{Db, Result};
use crate::checking::backoff::Retry;
use crate::checking::check::{LicenseToCheck, Prompt};
use crate::checking::lanes::{Group, Room};
use crate::checking::turn::{ClaimedRow, EndedTurn, Lease, TurnEnd};
use crate::config::Checks;
use crate::model::{EventNumber, Lane, LicenseId, Source, SubscriptionId, TargetKind, Word};
use jiff::Timestamp;
use std::time::Duration;
use tokio_postgres::Row;
use uuid::Uuid;

pub struct Attempt {
    pub lease: Lease,
    pub cause: String,
    pub retry: Retry,
}

pub struct SpentAttempt {
    pub store: String,
    pub event_id: Uuid,
    pub license_id: Option<LicenseId>,
    pub attempts: i32,
    pub cause: String,
    pub failed: bool,
}

pub struct DueWork {
    pub store: String,
    /// None for a probe.
    pub lane: Option<Lane>,
    pub due_since: Timestamp,
    pub now: Timestamp,
}

from_row!(Lease { event, token, attempts, lane });
from_row!(SpentAttempt { store, event_id, license_id, attempts, cause, failed });
from_row!(DueWork { store, lane, due_since, now });

impl Db {
    /// A store's lanes come together.
    pub async fn due_work(&self) -> Result<Vec<DueWork>> {
        self.all(sql!(Unflushed, "inbox/stores_with_work", lanes = Lane::ALL.to_vec())).await
    }

    pub async fn claim(
        &self,
        store: &str,
        room: &Room,
        low_water: Timestamp,
        checks: &Checks,
    ) -> Result<Vec<ClaimedRow>> {
        let token = Uuid::new_v4();
        let lines = self
            .rows(sql!(
                Unflushed,
                "inbox/claim",
                store,
                urgent_lanes = room.lanes[Group::Urgent],
                urgent_room = room.rows[Group::Urgent] as i64,
                background_lanes = room.lanes[Group::Background],
                background_room = room.rows[Group::Background] as i64,
                token,
                lease = Interval(checks.lease),
                low_water,
                licenses_a_turn = room.licenses_a_turn as i64,
                settle = Interval(checks.settle),
            ))
            .await?;

        let mut rows: Vec<ClaimedRow> = Vec::with_capacity(lines.len());
        for line in &lines {
            let event = field(line, "inbox_id")?;
            if rows.last().is_none_or(|row| row.lease.event != event) {
                rows.push(claimed(line, event, token)?);
            }
            if let (Some(row), Some(license)) = (rows.last_mut(), LicenseToCheck::if_in(line)?) {
                if row.licenses.len() + 1 == room.licenses_a_turn && row.target.is_some_and(TargetKind::fans_out) {
                    row.more_after = Some(license.id);
                }
                row.licenses.push(license);
            }
        }
        Ok(rows)
    }

    pub async fn renew_leases(&self, leases: &[Lease], length: Duration) -> Result<()> {
        let (events, tokens) = (column(leases, |lease| lease.event), column(leases, |lease| lease.token));
        self.run(sql!(Unflushed, "inbox/renew_leases_if_held", events, tokens, lease = Interval(length))).await
    }

    /// Of these turns, those that are done.
    pub async fn finish(&self, store: &str, turns: &[EndedTurn], longest_rest: Duration) -> Result<()> {
        let done = Vec::from_iter(turns.iter().filter_map(|turn| match turn.end {
            TurnEnd::Done { outcome, rest } => Some((turn.lease, outcome, rest)),
            _ => None,
        }));
        if done.is_empty() {
            return Ok(());
        }
        self.run(sql!(
            Unflushed,
            "inbox/finish_if_held",
            store,
            events = column(&done, |(lease, ..)| lease.event),
            tokens = column(&done, |(lease, ..)| lease.token),
            outcomes = column(&done, |(_, outcome, _)| *outcome),
            rests = column(&done, |(.., rest)| rest.map(Interval)),
            longest_rest = Interval(longest_rest),
        ))
        .await
    }

    /// Of these turns, those that go back without spending an attempt.
    pub async fn hand_back(&self, turns: &[EndedTurn]) -> Result<()> {
        let back = Vec::from_iter(turns.iter().filter_map(|turn| match &turn.end {
            TurnEnd::Advanced { after, fault, calls } => {
                Some((turn.lease, Some(*after), fault.as_deref(), Some(*calls)))
            }
            TurnEnd::Untried => Some((turn.lease, None, None, None)),
            _ => None,
        }));
        if back.is_empty() {
            return Ok(());
        }
        self.run(sql!(
            Durable,
            "inbox/hand_back_if_held",
            events = column(&back, |(lease, ..)| lease.event),
            tokens = column(&back, |(lease, ..)| lease.token),
            afters = column(&back, |(_, after, ..)| *after),
            faults = column(&back, |(.., fault, _)| *fault),
            calls = column(&back, |(.., calls)| *calls),
        ))
        .await
    }

    pub async fn expired_leases(&self, length: Duration, limit: i64) -> Result<Vec<Lease>> {
        self.all(sql!(Unflushed, "inbox/expired_leases", lease = Interval(length), limit)).await
    }

    pub async fn spend_attempts(
        &self,
        attempts: &[Attempt],
        leases_expired: bool,
        shortest_wait: Duration,
    ) -> Result<Vec<SpentAttempt>> {
        self.all(sql!(
            Durable,
            "inbox/spend_attempts",
            events = column(attempts, |attempt| attempt.lease.event),
            tokens = column(attempts, |attempt| attempt.lease.token),
            causes = column(attempts, |attempt| attempt.cause.as_str()),
            delays = column(attempts, |attempt| Interval(attempt.retry.delay)),
            lasts = column(attempts, |attempt| attempt.retry.last),
            leases_expired,
            shortest_wait = Interval(shortest_wait),
        ))
        .await
    }
}

fn claimed(line: &Row, event: EventNumber, token: Uuid) -> Result<ClaimedRow> {
    let renewed_subscription = field::<Option<&str>>(line, "renewed_subscription")?.map(serde_json::Value::from);
    let lease = Lease { event, token, attempts: field(line, "attempts")?, lane: field(line, "lane")? };
    let (source, created_at) = (field(line, "source")?, field(line, "created_at")?);
    Ok(ClaimedRow {
        lease,
        source,
        target: field(line, "target_kind")?,
        created_at,
        claimed_at: field(line, "claimed_at")?,
        prompt: Prompt {
            expected: field(line, "expected")?,
            whole_subscription: field(line, "whole_subscription")?,
            urgent: lease.lane.is_urgent(),
            beyond_new_key: source != Source::Replacement,
            news_at: matches!(source, Source::Webhook | Source::Registration | Source::Replacement)
                .then_some(created_at),
        },
        mapped: field(line, "mapped")?,
        fault: field(line, "fan_out_fault")?,
        calls: field(line, "calls")?,
        more_after: field(line, "page_end")?,
        renewed_subscription: renewed_subscription.as_ref().and_then(crate::woonoow::store_id).map(SubscriptionId),
        licenses: Vec::with_capacity(1),
    })
}

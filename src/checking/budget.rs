//! One instance's side of a store's token bucket, which the fleet shares in Postgres.

use super::Rules;
use super::turn::TurnId;
use jiff::Timestamp;
use std::time::{Duration, Instant};

/// After this a permit no longer tells when its call began, or that the store is not paused.
pub const PERMIT_LIFE: Duration = Duration::from_millis(250);
/// Permits beyond the free slots are taken only for this much of the rate, so a slow store has none.
const PERMITS_AHEAD: Duration = Duration::from_millis(20);
const AFTER_DATABASE_ERROR: Duration = Duration::from_millis(500);
/// Against another instance's background work, urgent work counts as refused this often already.
const URGENT_HEAD_START: u32 = 3;

/// The bucket's answer.
#[derive(Default)]
pub struct Permits {
    pub granted: i32,
    /// The database's time, which is when a call made with one of these began.
    pub at: Timestamp,
    /// The store is paused or down.
    pub held: bool,
    pub next_in_seconds: f64,
    /// The breaker has something that a good answer would reset.
    pub troubled: bool,
}

#[derive(Clone, Copy)]
pub struct Permit {
    pub at: Timestamp,
    /// Every earlier turn was on the board when this was asked for, so is older whatever the clock says.
    pub first_later_turn: TurnId,
}

#[derive(Default)]
pub struct Budget {
    in_hand: Option<InHand>,
    request: Option<Request>,
    pub rests_until: Option<Instant>,
    refusals: u32,
}

struct InHand {
    permit: Permit,
    left: usize,
    until: Instant,
}

struct Request {
    wanted: usize,
    first_later_turn: TurnId,
}

impl Permits {
    pub fn next_in(&self) -> Duration {
        Duration::try_from_secs_f64(self.next_in_seconds).unwrap_or_default()
    }
}

impl Budget {
    pub fn permit(&mut self, now: Instant) -> Option<Permit> {
        self.in_hand.take_if(|hand| hand.left == 0 || hand.until <= now);
        self.in_hand.as_ref().map(|hand| hand.permit)
    }

    pub fn spend(&mut self) {
        self.in_hand.iter_mut().for_each(|hand| hand.left -= 1);
    }

    pub fn forfeit(&mut self) {
        self.in_hand = None;
    }

    /// How many permits to ask for now, if any.
    pub fn ask(
        &mut self,
        rules: &Rules,
        ready: usize,
        free_slots: usize,
        next_turn: TurnId,
        now: Instant,
    ) -> Option<usize> {
        self.rests_until.take_if(|until| *until <= now);
        let wanted = ready.min(free_slots + (rules.calls_per_second * PERMITS_AHEAD.as_secs_f64()) as usize);
        if wanted == 0 || self.permit(now).is_some() || self.request.is_some() || self.rests_until.is_some() {
            return None;
        }
        self.request = Some(Request { wanted, first_later_turn: next_turn });
        Some(wanted)
    }

    /// `None` is a database that did not answer.
    pub fn accept(&mut self, permits: Option<&Permits>, rules: &Rules, urgent: bool, now: Instant) {
        let (Some(Request { wanted, first_later_turn }), Some(permits)) = (self.request.take(), permits) else {
            self.rests_until = Some(now + AFTER_DATABASE_ERROR);
            return;
        };
        let left = usize::try_from(permits.granted).unwrap_or(0);
        self.in_hand =
            Some(InHand { permit: Permit { at: permits.at, first_later_turn }, left, until: now + PERMIT_LIFE });
        self.refusals = if left == 0 && !permits.held { self.refusals.saturating_add(1) } else { 0 };
        if left < wanted && !permits.held {
            // Whoever asks first gets the next token. Each comes a little late, and less so the more often it
            // has been refused, so that instances take turns.
            let claim = self.refusals.saturating_add(if urgent { URGENT_HEAD_START } else { 0 });
            let lateness = Duration::from_secs_f64(0.1 / rules.calls_per_second.max(1.0) / (f64::from(claim) + 1.0));
            let pause = (permits.next_in() + lateness).clamp(Duration::from_millis(1), Duration::from_secs(5));
            self.rests_until = Some(now + pause);
        }
    }
}

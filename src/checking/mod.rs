//! Every decision about checks, with no I/O and no clock of its own.
//!
//! A [`checker::Checker`] takes in what has happened to one store's work, and says what to do next. The
//! actors carry that out against Postgres and the store, and `simulation` against models of both.

pub mod backoff;
pub mod batch;
mod board;
pub mod breaker;
pub mod budget;
pub mod check;
pub mod checker;
pub mod lanes;
pub mod schedule;
#[cfg(test)]
mod simulation;
pub mod turn;

use jiff::Timestamp;
use std::time::Duration;

const SETTLES_A_SPELL: u32 = 20;

/// One store's settings, as far as they decide anything.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub calls_per_second: f64,
    pub concurrency: usize,
    pub backoff_base: Duration,
    pub settle: Duration,
    pub sweep_interval: Duration,
}

impl Rules {
    /// How long a store stays distrusted, a pass rests, and a lane waits for those above it: 10 minutes by default.
    pub fn spell(&self) -> Duration {
        self.settle * SETTLES_A_SPELL
    }
}

pub fn later(time: Timestamp, by: Duration) -> Timestamp {
    time.saturating_add(by).unwrap_or(Timestamp::MAX)
}

/// Zero when `to` is not after `from`.
pub fn between(from: Timestamp, to: Timestamp) -> Duration {
    from.duration_until(to).try_into().unwrap_or_default()
}

fn doubled(base: Duration, times: i32) -> Duration {
    base.saturating_mul(2u32.saturating_pow(times.unsigned_abs()))
}

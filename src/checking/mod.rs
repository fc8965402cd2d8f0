//! What a check is, and the records that it reads and makes. The validator gives it a store to talk to.

pub mod backoff;
pub mod check;
pub mod finding;
pub mod row;
#[cfg(test)]
mod tests;

/// A sweep comes up to this share of the interval early, so that licenses checked together drift apart.
pub const SWEEP_SPREAD: f64 = 0.25;

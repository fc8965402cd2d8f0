//! What a check is, and the records that it reads and makes. The validator gives it a store to talk to.

pub mod backoff;
pub mod check;
pub mod evidence;
pub mod finding;
pub mod probe;
pub mod row;
#[cfg(test)]
mod tests;

//! The logic of a check, and the records that a check reads and produces. A check reaches the store and the database
//! through the trait `check::StoreCalls`, which the validator implements.

pub mod backoff;
pub mod check;
pub mod evidence;
pub mod finding;
pub mod probe;
pub mod row;
#[cfg(test)]
mod tests;

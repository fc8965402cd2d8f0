//! The logic of a check, and the records that a check reads and produces. The validator supplies the `check::StoreCalls`
//! that a check talks to.

pub mod backoff;
pub mod check;
pub mod evidence;
pub mod finding;
pub mod probe;
pub mod row;
#[cfg(test)]
mod tests;

//! The simulated store, and what `demo` and `dev` add to it.

pub mod shop;
pub mod simulator;

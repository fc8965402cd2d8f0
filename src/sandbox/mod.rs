//! Contains the simulated WooNooW store, and the controls that `entitled demo` and `entitled dev` add to that store.

pub mod shop;
pub mod simulator;

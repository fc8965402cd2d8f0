//! The data types that all layers share, such as licenses, accounts, events and stores.

mod account;
mod activation;
mod audit;
mod caller;
mod change;
mod event;
mod ids;
mod json;
mod key;
mod license;
mod store;
mod vocabulary;

pub use account::*;
pub use activation::*;
pub use audit::*;
pub use caller::*;
pub use change::*;
pub use event::*;
pub use ids::*;
pub use json::*;
pub use key::*;
pub use license::*;
pub use store::*;
pub use vocabulary::*;

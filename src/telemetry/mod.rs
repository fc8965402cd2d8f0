//! What the daemon tells the outside about itself. No key, secret or token is ever passed in here.

pub mod activity;
pub mod journal;
pub mod metrics;
pub mod output;
pub mod store_news;

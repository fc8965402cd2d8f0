//! What the daemon tells the outside about itself. No key, secret or token is ever passed in here.

pub mod activity;
pub mod breaker_news;
pub mod journal;
pub mod metrics;
pub mod output;

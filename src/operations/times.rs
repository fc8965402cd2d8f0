//! Times as the command line and the dashboard write them.

use crate::config::duration;
use crate::policy::between;
use jiff::Timestamp;

pub fn time(at: Timestamp) -> String {
    at.strftime("%F %TZ").to_string()
}

pub fn ago(at: Option<Timestamp>) -> String {
    at.map_or_else(|| "never".to_owned(), |at| format!("{} ago", duration::display(between(at, Timestamp::now()))))
}

//! Times in a store's answer.

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use serde_json::Value;
use std::time::Duration;

const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// `None` is "never". So are PHP's zero dates and whatever cannot be read, which must not expire anyone.
pub fn expiry(value: &Value, zone: &TimeZone) -> Option<Timestamp> {
    let at = match super::json::store_id(value) {
        Some(seconds) => Timestamp::from_second(seconds).ok()?,
        None => {
            let text = value.as_str()?.trim();
            text.parse().or_else(|_| zone.to_timestamp(text.parse::<DateTime>()?)).ok()?
        }
    };
    // PHP formats a failed parse as the first day of 1970. Postgres keeps microseconds at best.
    Timestamp::from_second(at.as_second()).ok().filter(|at| at.as_second() > 86_400)
}

/// A `Retry-After` header: seconds or an HTTP date.
pub fn retry_after(header: &str, now: Timestamp) -> Option<Duration> {
    let header = header.trim();
    let wait = if !header.is_empty() && header.bytes().all(|byte| byte.is_ascii_digit()) {
        header.parse().map_or(MAX_RETRY_AFTER, Duration::from_secs)
    } else {
        now.duration_until(jiff::fmt::rfc2822::parse(header).ok()?.timestamp()).try_into().ok()?
    };
    (!wait.is_zero()).then(|| wait.min(MAX_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn zoneless_dates_are_in_the_stores_zone() {
        let jakarta = TimeZone::fixed(jiff::tz::offset(7));
        for (value, expected) in [
            (json!("2030-01-02 03:04:05"), Some("2030-01-01T20:04:05Z")),
            (json!("2030-01-02"), Some("2030-01-01T17:00:00Z")),
            (json!("2030-01-02T03:04:05.123456789+01:00"), Some("2030-01-02T02:04:05Z")),
            (json!(1_900_000_000), Some("2030-03-17T17:46:40Z")),
            (json!("0000-00-00 00:00:00"), None),
            (json!("-0001-11-30T00:00:00"), None),
            (json!("1970-01-01T00:00:00Z"), None),
            (json!(""), None),
            (json!(0), None),
            (json!(i64::MAX), None),
        ] {
            assert_eq!(expiry(&value, &jakarta).map(|at| at.to_string()).as_deref(), expected, "{value}");
        }
    }

    #[test]
    fn retry_after_is_capped_at_an_hour() {
        let now = "2030-01-01T00:00:00Z".parse().unwrap();
        for (header, seconds) in [
            ("600", Some(600)),
            ("99999999999999999999999", Some(3600)),
            ("Tue, 01 Jan 2030 00:02:00 GMT", Some(120)),
            ("Mon, 31 Dec 2029 00:00:00 GMT", None),
            ("0", None),
            ("soon", None),
        ] {
            assert_eq!(retry_after(header, now), seconds.map(Duration::from_secs), "{header}");
        }
    }
}

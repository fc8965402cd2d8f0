//! Parses the times that a store sends, which are expiry dates and `Retry-After` headers, and the setting that names
//! the store's time zone.

use jiff::{Timestamp, civil::DateTime, fmt::temporal::DateTimeParser, tz::TimeZone};
use serde_json::Value;
use std::time::Duration;

const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// Reads an expiry date. `None` means that the license never expires. A zero date such as `0000-00-00` and an
/// unreadable value also give `None`, because such values must not end anyone's access.
pub fn expiry(value: &Value, zone: &TimeZone) -> Option<Timestamp> {
    let at = match super::json::store_id(value) {
        Some(seconds) => Timestamp::from_second(seconds).ok()?,
        None => {
            let text = value.as_str()?.trim();
            text.parse().or_else(|_| zone.to_timestamp(text.parse::<DateTime>()?)).ok()?
        }
    };
    // PHP code often writes 1 January 1970 for a date that it failed to parse, so treat any time up to the end of that
    // day as no expiry. Postgres cannot store nanoseconds, so drop fractions of a second. The stored time then equals
    // the parsed time.
    Timestamp::from_second(at.as_second()).ok().filter(|at| at.as_second() > 86_400)
}

/// Parses a store's time zone setting. The setting is a name such as `Asia/Jakarta`, or an offset as WordPress shows it
/// (`UTC+5:30`) or stores it (`UTC+5.5`, `5.5`). The setting is never read as a POSIX `TZ` string, because POSIX
/// reverses the sign: `UTC+7` is seven hours east of Greenwich in WordPress, but seven hours west in POSIX.
pub fn time_zone(setting: &str) -> Option<TimeZone> {
    let setting = setting.trim().to_ascii_uppercase();
    let offset = setting.strip_prefix("UTC").or(setting.strip_prefix("GMT")).unwrap_or(&setting).trim_start();
    let (sign, amount) = match offset.split_at_checked(1) {
        Some((sign @ ("+" | "-"), amount)) => (sign, amount.trim_start()),
        _ if setting.starts_with(|c: char| c.is_ascii_digit()) => ("+", offset),
        _ => return TimeZone::get(&setting).ok(),
    };
    let amount = match amount.split_once('.') {
        None => amount.to_owned(),
        Some((hours, "25")) => format!("{hours}:15"),
        Some((hours, "5")) => format!("{hours}:30"),
        Some((hours, "75")) => format!("{hours}:45"),
        Some(_) => return None,
    };
    let padding = if amount.find(':').unwrap_or(amount.len()) == 1 { "0" } else { "" };
    DateTimeParser::new().parse_time_zone(format!("{sign}{padding}{amount}")).ok()
}

/// Reads a `Retry-After` header, which holds seconds or an HTTP date, and caps the wait at `MAX_RETRY_AFTER`. Returns
/// `None` if the header cannot be read or asks for no wait.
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
    fn an_offset_means_what_it_means_in_wordpress() {
        let minutes_east = |setting| Some(time_zone(setting)?.to_offset(Timestamp::UNIX_EPOCH).seconds() / 60);
        for (settings, minutes) in [
            (&["UTC+7", "utc +7", "GMT+7", "UTC+07:00", "+07:00", "+0700", "7", "Asia/Jakarta"][..], Some(420)),
            (&["UTC-5", "-5", "America/New_York"], Some(-300)),
            (&["UTC+5:30", "UTC+5.5", "5.5"], Some(330)),
            (&["UTC+12:45", "UTC+12.75"], Some(765)),
            (&["UTC-0:30", "UTC-0.5"], Some(-30)),
            (&["UTC", "UTC+0", "0"], Some(0)),
            (&["WIB+7", "WIB-7", "UTC7", "UTC+5.30", "UTC+", "UTC+99", "UTC±7", ""], None),
        ] {
            for setting in settings {
                assert_eq!(minutes_east(setting), minutes, "{setting}");
            }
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

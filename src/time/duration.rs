//! Parses and formats durations in the form that people write, such as `100ms`, `30s`, `1h 30m` or `90d`.

use jiff::{Span, SpanRelativeTo};
use serde::{Deserialize, Deserializer, de::Error};
use std::time::Duration;

const SHORTEST_SETTING: Duration = Duration::from_millis(100);
const LONGEST: Duration = Duration::from_secs(3650 * 86_400);

pub fn parse(text: &str) -> Result<Duration, String> {
    let exact = text.trim().parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    exact
        .ok()
        .and_then(|duration| Duration::try_from(duration).ok())
        .filter(|&duration| duration <= LONGEST)
        .ok_or_else(|| {
            "is not a duration of up to 3650d; write it like \"500ms\", \"30s\", \"5m\", \"24h\" or \"7d\"".to_owned()
        })
}

/// Formats a duration in its two largest units, as in `3h 12m`. A duration under a minute is shown in whole seconds.
pub fn display(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        seconds @ ..86_400 => format!("{}h {}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d {}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

pub fn deserialize<'de, D: Deserializer<'de>>(setting: D) -> Result<Duration, D::Error> {
    or_forever(setting)?.ok_or_else(|| Error::custom("only grace may be \"forever\"; write a duration like \"24h\""))
}

pub fn or_forever<'de, D: Deserializer<'de>>(setting: D) -> Result<Option<Duration>, D::Error> {
    match toml::Value::deserialize(setting)?.as_str().unwrap_or_default() {
        "forever" => Ok(None),
        text => match parse(text).map_err(Error::custom)? {
            duration if duration < SHORTEST_SETTING => Err(Error::custom("is too short; use \"100ms\" or more")),
            duration => Ok(Some(duration)),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_are_required_and_exact() {
        for (text, millis) in [("100ms", 100), ("1.5s", 1500), ("1h 30m", 5_400_000), ("2 days", 172_800_000)] {
            assert_eq!(parse(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["30", "", "-5s", "1 month", "4000d"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}

//! Contains helpers for reading the loosely typed JSON that PHP writes, in which a number or a boolean may arrive as a
//! string.

use serde_json::Value;
use std::borrow::Cow;

/// Reads one of the store's ids, which may be written as `7` or `"7"`. Returns `None` unless the id is positive,
/// because zero and null mean that there is no id, and must not match any license.
pub fn store_id(value: &Value) -> Option<i64> {
    let id = value.as_i64().or_else(|| value.as_str()?.parse().ok())?;
    (id > 0).then_some(id)
}

/// Passes each string, member names included, to `rewrite`, and replaces the string if `rewrite` returns a new one.
pub fn rewrite_strings(value: &mut Value, rewrite: &impl Fn(&str) -> Option<String>) {
    match value {
        Value::String(text) => {
            if let Some(rewritten) = rewrite(text) {
                *text = rewritten;
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| rewrite_strings(item, rewrite)),
        Value::Object(members) => {
            members.values_mut().for_each(|member| rewrite_strings(member, rewrite));
            if members.keys().any(|name| rewrite(name).is_some()) {
                *members = std::mem::take(members)
                    .into_iter()
                    .map(|(name, member)| (rewrite(&name).unwrap_or(name), member))
                    .collect();
            }
        }
        _ => {}
    }
}

/// Replaces with U+FFFD each JSON escape that Postgres can store neither as text nor as `jsonb`. There are two such
/// escapes: `\u0000`, and one half of a surrogate pair without the other half. A lone half can be left when the store
/// cuts a string short.
pub fn storable(json: &str) -> Cow<'_, str> {
    let unit = |at: usize| u16::from_str_radix(json.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
    let (mut mended, mut next) = (Cow::Borrowed(json), 0);
    for (at, _) in json.match_indices('\\') {
        if at < next {
            continue;
        }
        next = match (unit(at), unit(at + 6)) {
            (Some(0xd800..=0xdbff), Some(0xdc00..=0xdfff)) => at + 12,
            (Some(0 | 0xd800..=0xdfff), _) => {
                mended.to_mut().replace_range(at..at + 6, "\\ufffd");
                at + 6
            }
            _ => at + 2,
        };
    }
    mended
}

/// Returns a string or a number as trimmed text. Returns `None` for a blank string and for any other type.
pub fn word(value: &Value) -> Option<Cow<'_, str>> {
    match value {
        Value::String(text) => Some(text.trim().into()).filter(|_| !text.trim().is_empty()),
        Value::Number(number) => Some(number.to_string().into()),
        _ => None,
    }
}

pub fn boolean(value: &Value) -> Option<bool> {
    value.as_bool().or_else(|| match word(value)?.to_ascii_lowercase().as_str() {
        "1" | "true" => Some(true),
        "0" | "false" => Some(false),
        _ => None,
    })
}

/// Returns whether a value is empty, much as PHP's `empty` does. Unlike in PHP, a blank string, the string "false" and
/// an object without members are empty too.
pub fn is_empty(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.is_empty(),
        Value::Object(members) => members.is_empty(),
        _ => boolean(value) == Some(false) || word(value).is_none() && *value != true,
    }
}

/// The deepest nesting that is accepted in a JSON document. No real document comes near this limit. The limit is also
/// well below the limit of `serde_json`, 128, so an accepted document can still be parsed after we have nested it
/// inside our own JSON.
pub const MAX_DEPTH: usize = 64;

pub fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

#[cfg(test)]
pub mod arbitrary {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::Value;

    pub fn seeded() -> ProptestConfig {
        ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::with_cases(500) }
    }

    /// Generates JSON documents that contain both random text and the names and words that the parsers look for.
    pub fn value() -> impl Strategy<Value = Value> {
        let name = "valid|status|code|error|success|message|data|expires_at|entitlements|license_id|(?s:.{0,4})";
        let leaf = prop_oneof![
            Just(Value::Null),
            any::<bool>().prop_map(Value::from),
            any::<i64>().prop_map(Value::from),
            "active|revoked|rest_no_route|0|1|2030-01-01|\\x00|(?s:.{0,12})".prop_map(Value::from),
        ];
        leaf.prop_recursive(3, 24, 6, move |inner| {
            prop_oneof![
                1 => prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
                4 => prop::collection::vec((name, inner), 0..6).prop_map(Value::from_iter),
            ]
        })
    }

    pub fn has_nul(value: &Value) -> bool {
        let mut cleaned = value.clone();
        super::rewrite_strings(&mut cleaned, &|text| text.contains('\0').then(String::new));
        cleaned != *value
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_what_postgres_refuses_is_replaced() {
        let sent = r#""\ud83d \ud83d\ude00 \ude00\ud83d \u0000 \\u0000 \\\ud83d\n é""#;
        let read: String = serde_json::from_str(&super::storable(sent)).unwrap();
        assert_eq!(read, "\u{fffd} 😀 \u{fffd}\u{fffd} \u{fffd} \\u0000 \\\u{fffd}\n é");
    }
}

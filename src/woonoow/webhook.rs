//! Parses a webhook's body. Only `event_id`, `event`, `data.license_id` and `data.subscription_id` decide which checks
//! the webhook causes.

use super::{json, scrub};
use crate::model::{SHORTEST_KEY_IN_TEXT, StoreLicenseId, SubscriptionId, TargetKind, WebhookType, Word};
use jiff::{Timestamp, civil};
use serde_json::Value;
use sha2::{Digest, Sha256};
use std::collections::HashMap;
use std::ops::Range;
use uuid::Uuid;

pub const ID_HEADER: &str = "x-woonoow-event-id";
pub const MAX_BODY: usize = 64 * 1024;
const MAX_TYPE_CHARS: usize = 200;

#[derive(Debug)]
pub struct Webhook {
    pub id: Uuid,
    pub event_type: String,
    pub target: Option<Target>,
    /// The body, in a form that `jsonb` accepts, and with any `data.license_key` masked.
    pub payload: String,
    /// The strings under `data` that must be searched for license keys, so that the keys can be masked before the
    /// payload is stored. People may type a key into a field such as `reason`. Short strings, dates and times are left
    /// out of this list. So is everything outside `data`, which the plugin writes and people do not. If `data` holds
    /// only numbers, times and short strings, the list is empty, and no search is needed.
    pub free_text: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    License(StoreLicenseId),
    Subscription(SubscriptionId),
}

impl Target {
    pub fn kind(self) -> TargetKind {
        match self {
            Self::License(_) => TargetKind::License,
            Self::Subscription(_) => TargetKind::Subscription,
        }
    }

    pub fn id(self) -> i64 {
        let (Self::License(StoreLicenseId(id)) | Self::Subscription(SubscriptionId(id))) = self;
        id
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Malformed {
    NotAnObject,
    NoEventId,
    IdsDisagree,
}

impl Malformed {
    pub fn reason(self) -> &'static str {
        match self {
            Self::NotAnObject => "the body must be one JSON object, nested at most 64 deep",
            Self::NoEventId => "the body must have a UUID in event_id",
            Self::IdsDisagree => "X-Woonoow-Event-Id must match the body's event_id",
        }
    }
}

impl Webhook {
    pub fn parse(body: &[u8], id_header: Option<&[u8]>) -> Result<Self, Malformed> {
        let mut payload = serde_json::from_str::<Value>(&json::storable(&String::from_utf8_lossy(body)))
            .ok()
            .filter(|payload| payload.is_object() && json::depth(payload) <= json::MAX_DEPTH)
            .ok_or(Malformed::NotAnObject)?;

        let id = payload["event_id"].as_str().and_then(|id| Uuid::try_parse(id).ok()).ok_or(Malformed::NoEventId)?;
        if id_header.is_some_and(|header| Uuid::try_parse_ascii(header) != Ok(id)) {
            return Err(Malformed::IdsDisagree);
        }
        // WooNooW is not known to send `data.license_key`, but mask that field in case a store does. The later search
        // of `free_text` is not enough for this, because that search finds only keys that are already registered.
        if let Some(key) = payload.pointer_mut("/data/license_key") {
            *key = scrub::MASK.into();
        }
        let event_type = payload["event"].as_str().unwrap_or_default();
        Ok(Self {
            id,
            event_type: event_type.chars().take(MAX_TYPE_CHARS).collect(),
            target: target(event_type, &payload["data"]),
            free_text: free_text(&payload["data"]),
            payload: payload.to_string(),
        })
    }

    /// Masks license keys in the payload. `places` yields one list for each string of `free_text`, in the same order.
    /// Each list holds the byte ranges of the keys in that string.
    pub fn scrub(&mut self, places: impl Iterator<Item = Vec<Range<usize>>>) {
        let with_keys = self.free_text.iter().zip(places).filter(|(_, places)| !places.is_empty());
        let masked = HashMap::<_, _>::from_iter(with_keys.map(|(text, places)| (&**text, scrub::mask(text, places))));
        if !masked.is_empty()
            && let Ok(mut payload) = self.payload.parse()
        {
            json::rewrite_strings(&mut payload, &|text| masked.get(text).cloned());
            self.payload = payload.to_string();
        }
    }

    /// Returns the id to store this event under when a different event already has this event's id. WordPress's
    /// `wp_generate_uuid4` draws ids from a 32-bit seed, so ids can repeat.
    pub fn substitute_id(&self) -> Uuid {
        let digest = Sha256::new()
            .chain_update(self.id)
            .chain_update(self.target.map_or("none", |target| target.kind().word()))
            .chain_update(self.target.map_or(0, Target::id).to_be_bytes())
            .chain_update(&self.event_type)
            .finalize();
        uuid::Builder::from_custom_bytes(std::array::from_fn(|index| digest[index])).into_uuid()
    }
}

fn free_text(value: &Value) -> Vec<String> {
    match value {
        Value::String(text) if text.len() >= SHORTEST_KEY_IN_TEXT && !is_date_or_time(text) => vec![text.clone()],
        Value::Array(items) => items.iter().flat_map(free_text).collect(),
        Value::Object(members) => members.values().flat_map(free_text).collect(),
        _ => Vec::new(),
    }
}

/// Returns whether `text` is a date or a time, and so cannot be a key. The text's characters and shape are checked
/// before it is parsed, because jiff's parsers accept too much. They read a numeric key such as `20300102` as a date,
/// and they accept a key such as `AB-12` in brackets after a time, as the name of a time zone.
fn is_date_or_time(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit() || b"-:.+ TZ".contains(&byte))
        && match text.as_bytes() {
            [_, _, b':', ..] => text.parse::<civil::Time>().is_ok(),
            [_, _, _, _, b'-', ..] => text.parse::<Timestamp>().is_ok() || text.parse::<civil::DateTime>().is_ok(),
            _ => false,
        }
}

fn target(event_type: &str, data: &Value) -> Option<Target> {
    let license = json::store_id(&data["license_id"]).map(StoreLicenseId).map(Target::License);
    let subscription = json::store_id(&data["subscription_id"]).map(SubscriptionId).map(Target::Subscription);
    match WebhookType::from_word(event_type) {
        Some(WebhookType::LicenseRenewed | WebhookType::LicenseRevoked) => license,
        Some(WebhookType::SubscriptionStatusChanged) => subscription,
        None if event_type.starts_with("subscription.") => subscription.or(license),
        None => license.or(subscription),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::woonoow::json::arbitrary;
    use proptest::prelude::*;
    use serde_json::json;

    const ID: &str = "3f0c8f0e-6a52-4c1d-9d57-0b6f1f6f2a11";

    fn event(event_type: &str, data: Value) -> Webhook {
        let body = json!({"event_id": ID, "event": event_type, "data": data}).to_string();
        Webhook::parse(body.as_bytes(), Some(ID.to_uppercase().as_bytes())).unwrap()
    }

    #[test]
    fn targets_follow_the_event_type_and_php_spellings() {
        let both = json!({"license_id": "7", "subscription_id": 9});
        for (event_type, data, expected) in [
            ("license.renewed", both.clone(), Some(Target::License(StoreLicenseId(7)))),
            ("subscription.status_changed", both.clone(), Some(Target::Subscription(SubscriptionId(9)))),
            ("subscription.paused", both.clone(), Some(Target::Subscription(SubscriptionId(9)))),
            ("order.refunded", both, Some(Target::License(StoreLicenseId(7)))),
            (
                "order.refunded",
                json!({"license_id": 0, "subscription_id": 9}),
                Some(Target::Subscription(SubscriptionId(9))),
            ),
            ("license.revoked", json!({"license_id": null, "subscription_id": 9}), None),
            ("subscription.status_changed", json!({"subscription_id": "0"}), None),
            ("license.revoked", json!([]), None),
        ] {
            assert_eq!(event(event_type, data).target, expected, "{event_type}");
        }
    }

    #[test]
    fn a_usual_webhook_needs_no_search_for_keys_whatever_its_fields_are_called() {
        let times =
            ["2030-01-02T03:04:05Z", "2030-01-02T03:04:05.678+07:00", "2030-01-02 03:04:05", "2030-01-02", "03:04:05"];
        for name in ["timestamp", "occurred_at"] {
            let body = json!({
                "event_id": ID,
                "event": "license.renewed",
                name: "Wed, 02 Jan 2030 03:04:05 GMT",
                "validate_at": "https://shop.example/validate",
                "data": {"license_id": 7, name: times},
            });
            assert_eq!(Webhook::parse(body.to_string().as_bytes(), None).unwrap().free_text, [""; 0], "{name}");
        }
    }

    #[test]
    fn text_under_data_is_searched_for_keys_even_if_it_resembles_a_time() {
        for text in [
            "Leaked: ABCD-1234-EFGH",
            "20300102",
            "2030-0102-0304",
            "2030-01-02 ABCD-1234-EFGH",
            "2030-01-02T03:04:05Z[ABCD-1234-EFGH]",
        ] {
            assert_eq!(event("order.refunded", json!({"notes": [{"timestamp": text}]})).free_text, [text]);
        }
    }

    #[test]
    fn substitute_ids_depend_on_type_and_target_only() {
        let id = |event_type, data| event(event_type, data).substitute_id();
        let revoked = id("license.revoked", json!({"license_id": 7}));
        assert_eq!(revoked, id("license.revoked", json!({"license_id": "7", "note": "again"})));
        assert_ne!(revoked, id("license.revoked", json!({"license_id": 8})));
        assert_ne!(revoked, id("license.renewed", json!({"license_id": 7})));
    }

    proptest! {
        #![proptest_config(arbitrary::seeded())]

        #[test]
        fn any_data_gives_a_storable_event(event_type in ".*", data in arbitrary::value()) {
            let event = event(&event_type, data);
            let stored: Value = serde_json::from_str(&event.payload).unwrap();
            prop_assert!(!arbitrary::has_nul(&stored) && !event.event_type.contains('\0'));
            prop_assert!(event.target.is_none_or(|target| target.id() > 0));
        }

        #[test]
        fn a_truncated_body_is_never_an_event(data in arbitrary::value(), cut in any::<prop::sample::Index>()) {
            let body = json!({"event_id": ID, "data": data}).to_string().into_bytes();
            prop_assert_eq!(Webhook::parse(&body[..cut.index(body.len())], None).unwrap_err(), Malformed::NotAnObject);
        }
    }
}

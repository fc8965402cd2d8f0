//! Where a store's answer keeps its fields, and the words it uses beyond the built-in ones.

use crate::woonoow::json;
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::Value;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Shape {
    pub valid: String,
    pub status: String,
    pub code: String,
    pub expires_at: String,
    pub entitlements: String,
    #[serde(deserialize_with = "words")]
    pub denial_codes: Vec<String>,
    #[serde(deserialize_with = "words")]
    pub fault_codes: Vec<String>,
    #[serde(deserialize_with = "words")]
    pub valid_statuses: Vec<String>,
    #[serde(deserialize_with = "words")]
    pub lifecycle_statuses: Vec<String>,
}

impl Default for Shape {
    fn default() -> Self {
        Self {
            valid: "/valid".into(),
            status: "/status".into(),
            code: "/code".into(),
            expires_at: "/expires_at".into(),
            entitlements: "/entitlements".into(),
            denial_codes: Vec::new(),
            fault_codes: Vec::new(),
            valid_statuses: Vec::new(),
            lifecycle_statuses: Vec::new(),
        }
    }
}

fn words<'de, D: Deserializer<'de>>(list: D) -> Result<Vec<String>, D::Error> {
    let word = |entry: &Value| match entry {
        Value::String(text) => Ok(text.clone()),
        _ => json::word(entry).map(String::from).ok_or_else(|| Error::custom("list only strings and numbers")),
    };
    Vec::<Value>::deserialize(list)?.iter().map(word).collect()
}

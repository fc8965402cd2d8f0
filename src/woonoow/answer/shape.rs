//! Defines the settings that control how a store's answers are interpreted. They say where each field is in the JSON,
//! which statuses and codes the store uses besides the built-in ones, and which products give access.

use crate::woonoow::json;
use serde::{Deserialize, Deserializer, Serialize, de::Error};
use serde_json::Value;

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Shape {
    #[serde(deserialize_with = "pointer")]
    pub valid: String,
    #[serde(deserialize_with = "pointer")]
    pub status: String,
    #[serde(deserialize_with = "pointer")]
    pub code: String,
    #[serde(deserialize_with = "pointer")]
    pub message: String,
    #[serde(deserialize_with = "pointer")]
    pub product: String,
    #[serde(deserialize_with = "pointer")]
    pub expires_at: String,
    #[serde(deserialize_with = "pointer")]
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
            message: "/message".into(),
            product: "/product_id".into(),
            expires_at: "/expires_at".into(),
            entitlements: "/entitlements".into(),
            denial_codes: Vec::new(),
            fault_codes: Vec::new(),
            valid_statuses: Vec::new(),
            lifecycle_statuses: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Products {
    /// The `products` setting is absent, so a license for any product gives access. If the store's valid licenses are
    /// for several products, `entitled status` asks the operator to set `products`.
    #[default]
    Unset,
    All,
    /// Only licenses for these products give access. The products' ids are held in lower case.
    Only(Vec<String>),
}

impl Products {
    pub fn listed(&self) -> Option<&[String]> {
        if let Self::Only(products) = self { Some(products) } else { None }
    }
}

impl<'de> Deserialize<'de> for Products {
    fn deserialize<D: Deserializer<'de>>(setting: D) -> Result<Self, D::Error> {
        let setting = Value::deserialize(setting)?;
        let product = |entry| json::word(entry).map(|word| word.to_lowercase()).filter(|word| word != "all");
        match setting.as_array().and_then(|list| list.iter().map(product).collect::<Option<Vec<_>>>()) {
            Some(products) if !products.is_empty() => Ok(Self::Only(products)),
            _ if setting == "all" => Ok(Self::All),
            _ => Err(Error::custom("is no list of products; write it like [12, \"pro\"], or \"all\" without brackets")),
        }
    }
}

fn pointer<'de, D: Deserializer<'de>>(setting: D) -> Result<String, D::Error> {
    let pointer = Value::deserialize(setting)?.as_str().filter(|text| text.starts_with('/')).map(str::to_owned);
    pointer.ok_or_else(|| Error::custom("is not a JSON pointer; write it like \"/data/valid\""))
}

fn words<'de, D: Deserializer<'de>>(list: D) -> Result<Vec<String>, D::Error> {
    let word = |entry: &Value| match entry {
        Value::String(text) => Ok(text.clone()),
        _ => json::word(entry).map(String::from).ok_or_else(|| Error::custom("list only strings and numbers")),
    };
    Vec::<Value>::deserialize(list)?.iter().map(word).collect()
}

//! Guesses which fields of a store's answer hold the validity, the status, the expiry and so on. The guess is offered
//! as `[answer]` settings, which a person can check and paste into the configuration. The daemon never acts on a guess.

use super::words::{listed, plain};
use super::{Answer, Reader, Shape, Verdict, field, leading_object};
use crate::woonoow::{dates, json};
use serde_json::Value;

/// Each list from here to `ENTITLEMENTS` holds the names that other license plugins use for one field of the answer,
/// with the likeliest name first.
const VALID: [&str; 7] = ["valid", "isvalid", "licensevalid", "isactive", "active", "verified", "ok"];
const STATUS: [&str; 5] = ["status", "licensestatus", "state", "license", "result"];
const CODE: [&str; 4] = ["code", "errorcode", "errortype", "reason"];
const MESSAGE: [&str; 4] = ["message", "msg", "errormessage", "description"];
const PRODUCT: [&str; 6] = ["productid", "itemid", "product", "productslug", "productref", "sku"];
const EXPIRY: [&str; 12] = [
    "expiresat",
    "expires",
    "expiry",
    "expirydate",
    "expiration",
    "expirationdate",
    "expireson",
    "expiredat",
    "dateexpiry",
    "validuntil",
    "endsat",
    "enddate",
];
const ENTITLEMENTS: [&str; 6] = ["entitlements", "features", "capabilities", "permissions", "limits", "addons"];
const LIKELY_VALID: [&str; 8] = ["valid", "activated", "enabled", "live", "current", "paid", "sold", "delivered"];
const LIKELY_ENDED: [&str; 5] = ["lapsed", "ended", "terminated", "deactivated", "blocked"];

pub struct Proposal {
    pub shape: Shape,
    /// The verdict that the same answer gives under the proposed settings.
    pub verdict: Verdict,
}

impl Reader<'_> {
    /// Proposes `[answer]` settings that fit this answer better than the present settings. Returns `None` if the answer
    /// gives no verdict under the proposed settings. Also returns `None` if the present settings already give the same
    /// validity, expiry, entitlements and product.
    pub fn propose(&self, answer: &Answer) -> Option<Proposal> {
        let body = leading_object(&answer.body)?;
        let mut members = members(&body);
        members.retain(|member| self.scrubber.whole(&member.pointer).is_none());
        let mut shape = self.shape.clone();
        let point = |pointer: &mut String, names: &[&str], fits: &dyn Fn(&Value) -> bool| {
            let named = |name: &&str| members.iter().find(|member| member.name == *name && fits(member.value));
            if let Some(member) = names.iter().find_map(named).filter(|_| !fits(field(&body, pointer))) {
                pointer.clone_from(&member.pointer);
            }
        };
        let is_word = |value: &Value| json::word(value).is_some();
        point(&mut shape.entitlements, &ENTITLEMENTS, &|value| !json::is_empty(value));
        point(&mut shape.expires_at, &EXPIRY, &|value| dates::expiry(value, self.zone).is_some());
        point(&mut shape.valid, &VALID, &|value| json::boolean(value).is_some());
        point(&mut shape.status, &STATUS, &|value| {
            value.as_str().is_some_and(|text| self.scrubber.whole(text).is_none())
        });
        point(&mut shape.code, &CODE, &is_word);
        point(&mut shape.message, &MESSAGE, &Value::is_string);
        point(&mut shape.product, &PRODUCT, &is_word);

        if let Some(status) = json::word(field(&body, &shape.status)).map(String::from) {
            if listed(&LIKELY_VALID, &status) && !shape.is_valid_status(&status) {
                shape.valid_statuses.push(status);
            } else if listed(&LIKELY_ENDED, &status) && !shape.is_lifecycle(&status) {
                shape.lifecycle_statuses.push(status);
            }
        }
        let verdict = Reader { shape: &shape, ..*self }.read(answer).ok()?;
        let gist = |verdict: Verdict| (verdict.valid, verdict.expires_at, verdict.entitlements, verdict.product);
        (self.read(answer).ok().map(gist) != Some(gist(verdict.clone()))).then_some(Proposal { shape, verdict })
    }
}

impl Shape {
    /// Returns the settings that differ from their defaults, as lines of TOML.
    pub fn to_toml(&self) -> String {
        let [mut own, default] = [self, &Self::default()].map(|shape| toml::Table::try_from(shape).unwrap_or_default());
        own.retain(|key, value| default.get(key) != Some(value));
        own.to_string()
    }
}

struct Member<'a> {
    pointer: String,
    name: String,
    value: &'a Value,
}

/// Lists the fields of the JSON object `body` and of the objects nested in it, with the least deeply nested fields
/// first. Fields inside the entitlements are left out, because a feature's flag there, such as `active`, says nothing
/// about the license.
fn members(body: &Value) -> Vec<Member<'_>> {
    let (mut all, mut next) = (vec![Member { pointer: String::new(), name: String::new(), value: body }], 0);
    while let Some(Member { pointer, name, value }) = all.get(next) {
        let inner = value.as_object().filter(|_| !ENTITLEMENTS.contains(&name.as_str())).into_iter().flatten();
        let inner =
            Vec::from_iter(inner.filter(|(name, _)| name.len() <= super::MAX_WORD).map(|(name, value)| Member {
                pointer: format!("{pointer}/{}", name.replace('~', "~0").replace('/', "~1")),
                name: plain(name),
                value,
            }));
        all.extend(inner);
        next += 1;
    }
    all
}

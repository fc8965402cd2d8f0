//! Decides what the statuses, error codes and messages in a store's answer mean. Letter case never matters. When a word
//! is looked up in a list, `-`, `_` and spaces are ignored too.

use super::Shape;
use crate::woonoow::fault::FaultKind;

const VALID_STATUSES: [&str; 7] =
    ["active", "trial", "trialing", "trialling", "on-trial", "pending-cancel", "pending-cancellation"];
const LIFECYCLE_STATUSES: [&str; 15] = [
    "revoked",
    "expired",
    "inactive",
    "suspended",
    "disabled",
    "cancelled",
    "canceled",
    "refunded",
    "chargeback",
    "charged-back",
    "banned",
    "on-hold",
    "paused",
    "past-due",
    "unpaid",
];
/// The nouns that an error code may combine with one of the `LIFECYCLE_STATUSES`, as `license` in `license_expired`.
const SUBJECTS: [&str; 3] = ["license", "licence", "subscription"];
const GUARD_CODES: [&str; 4] = ["invalid_username", "incorrect_password", "unauthorized", "forbidden"];
const THROTTLE_PHRASES: [&str; 5] = ["ratelimit", "toomanyrequests", "toomanyattempts", "throttl", "slowdown"];

pub fn plain(word: &str) -> String {
    word.to_lowercase().replace(['-', '_', ' '], "")
}

pub fn listed(list: &[impl AsRef<str>], word: &str) -> bool {
    let word = plain(word);
    list.iter().any(|entry| plain(entry.as_ref()) == word)
}

pub fn is_machine_code(text: &str) -> bool {
    text.bytes().any(|byte| byte.is_ascii_alphabetic())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
}

/// Returns whether an error code or a message says that the store is rate-limiting our calls. A text that mentions
/// activation does not count. Such a text is about how often one license may be activated, and not about our rate of
/// calls.
pub fn asks_to_slow_down(text: &str) -> bool {
    let text = plain(text);
    THROTTLE_PHRASES.iter().any(|phrase| text.contains(phrase)) && !text.contains("activation")
}

impl Shape {
    /// Returns whether a denial may mean that the key has not been activated. `status` is the denial's status, or its
    /// code if the store gave a code instead.
    pub fn may_need_activation(&self, status: Option<&str>) -> bool {
        let Some(status) = status else { return true };
        let lifecycle = if self.is_lifecycle(status) { Some(plain(status)) } else { self.lifecycle_in(status) };
        let is_found = self.is_valid_status(status) || status == super::OTHER_PRODUCT;
        !is_found && lifecycle.is_none_or(|status| status == "inactive")
    }

    pub(super) fn is_valid_status(&self, status: &str) -> bool {
        listed(&VALID_STATUSES, status) || listed(&self.valid_statuses, status)
    }

    pub(super) fn is_lifecycle(&self, status: &str) -> bool {
        listed(&LIFECYCLE_STATUSES, status) || listed(&self.lifecycle_statuses, status)
    }

    /// Extracts the word for a license's state from an error code, such as `expired` from `license_expired` or
    /// `woonoow_expired_subscription`. Returns `None` unless `is_lifecycle` accepts the word.
    pub(super) fn lifecycle_in(&self, code: &str) -> Option<String> {
        let code = plain(code).replace('.', "");
        let code = code.trim_start_matches("woonoow").trim_start_matches("rest");
        let rest = SUBJECTS.iter().find_map(|subject| code.strip_prefix(subject).or(code.strip_suffix(subject)))?;
        let status =
            ["key", "is", "has", "been"].iter().fold(rest, |rest, filler| rest.strip_prefix(filler).unwrap_or(rest));
        self.is_lifecycle(status).then(|| status.to_owned())
    }

    /// Returns the fault (the reason for no verdict) that an error code stands for, or `None` if the code may be about
    /// the license. A code is a fault if `fault_codes` lists it, if it seems to come from WordPress itself or from a
    /// security plugin, or if it says that our request was incomplete.
    pub(super) fn fault_in(&self, code: &str) -> Option<FaultKind> {
        let code = code.to_ascii_lowercase();
        let words = Vec::from_iter(code.split(|c: char| !c.is_alphanumeric()));
        let first_own_word = words.iter().find(|word| !["woonoow", "rest"].contains(word));
        if listed(&self.fault_codes, &code) {
            Some(FaultKind::ConfiguredFault)
        } else if listed(&self.denial_codes, &code) {
            None
        } else if !is_machine_code(&code) {
            words.contains(&"rest").then_some(FaultKind::RestLockedDown)
        } else if first_own_word == Some(&"missing") && words.len() > 1 || code == "rest_invalid_param" {
            Some(FaultKind::RequestIncomplete)
        } else if code.starts_with("woonoow") || code.contains("license") || code.contains("licence") {
            None
        } else if code == "rest_no_route" {
            Some(FaultKind::PluginInactive)
        } else if code.starts_with("wp_") {
            Some(FaultKind::ServerError)
        } else {
            let about_rest = words.contains(&"rest") || words.contains(&"restx");
            (about_rest || code.starts_with("jwt_") || listed(&GUARD_CODES, &code)).then_some(FaultKind::RestLockedDown)
        }
    }
}

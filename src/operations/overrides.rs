//! Sets and clears overrides. An override gives a license access for a limited time, whatever the store says.

use super::{Operations, Result, invalid, line_of_text};
use crate::db::{LICENSES_PER_ACCOUNT, accounts::LastPeriodLicense};
use crate::model::{Action, Grant, License, Reason, Selection};
use crate::time::duration;
use crate::woonoow::json;
use serde_json::Value;
use std::time::Duration;

const LONGEST: Duration = Duration::from_secs(366 * 86_400);
const MAX_NOTE_BYTES: usize = 1000;
const MAX_ENTITLEMENTS_BYTES: usize = 16 * 1024;

/// Validates the length, note and entitlements of an override, and returns them as a `Grant`. If `entitlements` is
/// `None`, `set_overrides.sql` later chooses the entitlements for each license. It usually takes them from the
/// license's last valid verdict.
pub fn grant(length: &str, note: &str, entitlements: Option<&Value>) -> Result<Grant> {
    let length = self::length("for", length)?;
    let note = self::note(note)?;
    Ok(Grant {
        length,
        note: note.ok_or_else(|| invalid("note", "is empty; say why, for the audit trail"))?,
        entitlements: entitlements.map(storable_entitlements).transpose()?,
    })
}

pub(super) fn storable_entitlements(given: &Value) -> Result<String> {
    let fits = (1..=json::MAX_DEPTH).contains(&json::depth(given));
    let text = Some(json::storable(&given.to_string()).into_owned());
    text.filter(|text| fits && text.len() <= MAX_ENTITLEMENTS_BYTES).ok_or_else(|| {
        invalid("entitlements", "must be a JSON object or list of at most 16 KiB, such as {\"seats\": 5}")
    })
}

/// Validates a note and returns it as one line. Tabs and line breaks are replaced by spaces and not refused, because
/// pasted text often has them.
pub(super) fn note(given: &str) -> Result<Option<String>> {
    line_of_text("note", Some(&given.replace(['\t', '\r', '\n'], " ")), MAX_NOTE_BYTES)
}

pub(super) fn length(field: &str, text: &str) -> Result<Duration> {
    let length = duration::parse(text).map_err(|problem| invalid(field, problem))?;
    let allowed = !length.is_zero() && length <= LONGEST;
    allowed
        .then_some(length)
        .ok_or_else(|| invalid(field, "must be more than nothing and at most 366d, since every override expires"))
}

impl Operations {
    /// Sets an override on the selected licenses, and returns how many licenses got one.
    pub async fn set_override(&self, selection: &Selection<'_>, grant: &Grant) -> Result<i64> {
        if matches!(
            selection,
            Selection { id: None, account: None, reason: None, denied_since: None, store_status: None, .. }
        ) {
            let problem = "is missing; name one, such as grace_expired, or a time for denied_since, \
                           so that denied licenses are not allowed by accident";
            return Err(invalid("reason", problem));
        }
        self.admin_only("entitlements", grant.entitlements.is_some())?;
        self.check_selection(selection).await?;
        let grant = Grant { note: self.without_keys(&grant.note).await?, ..grant.clone() };
        // Publish waiting changes first, which brings the accounts' history up to date. A selection by account or by
        // `denied_since` finds its licenses in that history.
        self.publish().await;
        // When overrides are set in bulk, and not for one license or account, skip each license whose present override
        // ends later than the new override would. Otherwise the new override could shorten an override that support has
        // given to one customer.
        let spares_overrides_past =
            selection.is_for_an_incident().then(|| crate::time::later(jiff::Timestamp::now(), grant.length));
        let selection = &Selection { last_period: selection.account.is_some(), spares_overrides_past, ..*selection };
        let count = self.db.set_overrides(selection, Some(&grant)).await?.count;
        self.tell_of_selection(Action::Override, selection, count);
        Ok(count)
    }

    /// Returns the licenses that an override of this account would apply to.
    pub async fn last_period(&self, account: &str) -> Result<Vec<LastPeriodLicense>> {
        let Some(account) = super::accounts::stored_name(account) else { return Ok(Vec::new()) };
        self.publish().await;
        Ok(self.db.last_period(&account, LICENSES_PER_ACCOUNT).await?)
    }

    /// Returns the license together with its former entitlements. These are the entitlements that a verdict took away.
    /// If no verdict took any away, they come from the history. The history also knows what an override gave to a
    /// license that was never valid.
    pub async fn with_last_given(&self, license: &License) -> Result<LastPeriodLicense> {
        let entitlements_then = match &license.last_valid_entitlements {
            Some(last_valid) => Some(last_valid.clone()),
            None => self.db.last_given(license.id).await?,
        };
        Ok(LastPeriodLicense { license: license.clone(), entitlements_then })
    }

    pub async fn clear_override(&self, selection: &Selection<'_>) -> Result<i64> {
        self.check_selection(selection).await?;
        let note = match selection.note {
            Some(given) => Some(self.without_keys(&note(given)?.unwrap_or_default()).await?),
            None => None,
        };
        let overridden = Selection { reason: Some(Reason::Override), note: note.as_deref(), ..*selection };
        let count = self.db.set_overrides(&overridden, None).await?.count;
        self.tell_of_selection(Action::OverrideCleared, selection, count);
        Ok(count)
    }
}

//! Runs the statements that read, list, export and remove licenses, and that find license keys in a text.

use super::pages::Place;
use super::statement::{FromRow, Only, field};
use super::{Db, Result, Rows};
use crate::model::{
    Key, KeyHash, License, LicenseDetails, LicenseFilter, LossCount, OurLicenseId, WebhookType, possible_keys,
};
use jiff::Timestamp;
use std::collections::HashMap;
use std::ops::Range;
use tokio_postgres::{Row, types::Json};

pub struct KeyInText {
    pub license: OurLicenseId,
    /// True if the key is known to be a real license key, because a store's answer has recognized the key or an import
    /// has supplied it.
    pub known: bool,
    pub place: Range<usize>,
}

from_row!(License {
    id, store, license_id, subscription_id, account, entitled, reason, entitled_until, store_status, expires_at,
    entitlements, verified_at, stale, has_subscription, override_until, override_note, store_disagrees,
    denied_since, last_valid_entitlements, new_key, refused_at, activation_ended_at, asked_at,
    store_message, product;
    |row| reachable_by_webhook: !reached_by(row)?.is_empty(), reached_by: reached_by(row)?,
    activation: field::<Option<Json<_>>>(row, "activation")?.map(|Json(activation)| activation),
    identity_refused: field::<Option<Timestamp>>(row, "refused_at")?.is_some()
});
from_row!(LicenseDetails {
    client_domain,
    installation_id,
    license_id_confirmed,
    subscription_id_confirmed,
    created_at,
    due_at,
    last_error,
    last_answer,
});

from_row!(LossCount { since, store_status, licenses });

fn reached_by(row: &Row) -> Result<Vec<WebhookType>> {
    Ok(WebhookType::reaching(field(row, "license_id")?, field(row, "subscription_id")?))
}

macro_rules! filtered {
    ($mode:ident, $filter:ident, $file:literal, $($parameter:tt)+) => {
        sql!(
            $mode,
            "licenses/filtered" + $file,
            store = $filter.store, account = $filter.account,
            store_status = $filter.store_status, product = $filter.product,
            license_id = $filter.license_id, subscription_id = $filter.subscription_id,
            entitled = $filter.entitled, reason = $filter.reason, stale = $filter.stale, store_disagrees = $filter.store_disagrees,
            $($parameter)+
        )
    };
}

impl Db {
    pub async fn licenses_by_id(&self, licenses: Vec<OurLicenseId>) -> Result<Rows<License>> {
        self.page(sql!(Alone, "licenses/by_id", licenses)).await
    }

    pub async fn license_in_full(&self, id: OurLicenseId) -> Result<Option<(License, LicenseDetails)>> {
        self.first(sql!(Alone, "licenses/by_id", licenses = vec![id])).await
    }

    pub async fn license_ids_by_key(&self, store: Option<&str>, key: &Key) -> Result<Vec<OurLicenseId>> {
        let hash_as_typed = &key.hash_as_typed[..];
        let ids =
            self.all(sql!(Alone, "licenses/find_by_key", store, key_hash = &key.hash()[..], hash_as_typed)).await?;
        Ok(ids.into_iter().map(|Only(id)| id).collect())
    }

    pub async fn list_licenses(
        &self,
        filter: &LicenseFilter,
        denied_since: Option<Timestamp>,
        limit: i64,
    ) -> Result<Rows<License>> {
        let after = filter.after.unwrap_or_default();
        let is_narrow = filter.account.is_some() || filter.license_id.is_some() || filter.subscription_id.is_some();
        let _permit = if filter.is_by_state() && !is_narrow { Some(self.permit_to_search().await?) } else { None };
        if is_narrow || denied_since.is_some() || filter.may_match_plainly_valid() {
            return self.page(filtered!(Request, filter, "licenses/list", denied_since, after, limit)).await;
        }
        self.page(filtered!(Unflushed, filter, "licenses/list_by_state", denied_since, after, limit)).await
    }

    pub async fn count_losses(&self, filter: &LicenseFilter, since: Timestamp, limit: i64) -> Result<Vec<LossCount>> {
        let (after, _permit) = (OurLicenseId(0), self.permit_to_search().await?);
        self.all(filtered!(Request, filter, "licenses/count_losses", denied_since = since, after, limit)).await
    }

    pub async fn place_of_licenses(
        &self,
        filter: &LicenseFilter,
        denied_since: Option<Timestamp>,
        limit: i64,
        most: i64,
    ) -> Result<Place> {
        let (after, cursor, _permit) = (OurLicenseId(0), filter.after, self.permit_to_search().await?);
        self.one(filtered!(Request, filter, "licenses/place_of_page", denied_since, after, cursor, limit, most)).await
    }

    /// Reads one page of licenses for an export, with their keys if `with_keys` is true. Apart from this export, a key
    /// is read from the database only in order to send it to the license's own store.
    pub async fn export_licenses(
        &self,
        store: Option<&str>,
        after: OurLicenseId,
        limit: i64,
        with_keys: bool,
    ) -> Result<Vec<(License, LicenseDetails, Option<String>)>> {
        let rows = self.raw_page(sql!(Request, "licenses/export", after, limit, store, with_keys)).await?.rows;
        rows.iter()
            .map(|row| Ok((License::from_row(row)?, LicenseDetails::from_row(row)?, field(row, "license_key")?)))
            .collect()
    }

    pub async fn remove_license(&self, license: OurLicenseId) -> Result<bool> {
        Ok(!self.rows(sql!(Request, "licenses/remove", license)).await?.is_empty())
    }

    /// Returns, for each text, the registered keys that are found in the text, including keys that are waiting to
    /// replace a license's key. `possible_keys` limits the search: for example, a very short key is not found, and
    /// neither is a key far into a long text.
    pub async fn keys_in(&self, texts: &[&str]) -> Result<Vec<Vec<KeyInText>>> {
        let candidates = Vec::from_iter(texts.iter().map(|text| possible_keys(text)));
        let key_hashes = Vec::from_iter(candidates.iter().flatten().map(|(hash, _)| &hash[..]));
        let mut holders = HashMap::<Vec<u8>, Vec<(OurLicenseId, bool)>>::new();
        if !key_hashes.is_empty() {
            for row in self.rows(sql!(Unflushed, "licenses/find_by_keys", key_hashes)).await? {
                holders.entry(field(&row, "key_hash")?).or_default().push((field(&row, "id")?, field(&row, "known")?));
            }
        }
        let found = |(hash, place): (KeyHash, Range<usize>)| {
            let holders = holders.get(&hash[..]).into_iter().flatten();
            holders.map(move |&(license, known)| KeyInText { license, known, place: place.clone() })
        };
        Ok(candidates.into_iter().map(|of_text| of_text.into_iter().flat_map(found).collect()).collect())
    }

    /// Returns, for each text that came from a store, the byte ranges that hold license keys and must be masked.
    /// `about` is the license that the texts are about, if any.
    ///
    /// A key that is not `known` to be real is masked only if it is the key of the license `about`. Customers can
    /// register any text as a key. Without this rule, a customer who registered "expired" would have that word masked
    /// in the texts about all other customers.
    pub async fn places_to_mask(&self, texts: &[&str], about: Option<OurLicenseId>) -> Result<Vec<Vec<Range<usize>>>> {
        let places = |keys: Vec<KeyInText>| {
            keys.into_iter().filter(|key| key.known || Some(key.license) == about).map(|key| key.place).collect()
        };
        Ok(self.keys_in(texts).await?.into_iter().map(places).collect())
    }
}

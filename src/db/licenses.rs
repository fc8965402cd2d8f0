//! Reading licenses, and an operator's changes to them.

use super::statement::{FromRow, Only, field};
use super::{Db, Result, Rows};
use crate::model::{Key, License, LicenseDetails, LicenseFilter, LicenseNumber, WebhookType};
use tokio_postgres::Row;

from_row!(License {
    id, store, license_id, subscription_id, account, entitled, reason, entitled_until, store_status, expires_at,
    entitlements, verified_at, stale, has_subscription, override_until, override_note, store_disagrees,
    denied_since, last_valid_entitlements, new_key, inactive_at;
    |row| reachable_by_webhook: !reached_by(row)?.is_empty(), reached_by: reached_by(row)?
});
from_row!(LicenseDetails { client_domain, installation_id, created_at, due_at, last_error, last_answer });

fn reached_by(row: &Row) -> Result<Vec<WebhookType>> {
    Ok(WebhookType::reaching(field(row, "license_id")?, field(row, "subscription_id")?))
}

macro_rules! filtered {
    ($mode:ident, $filter:ident, $file:literal, $($parameter:tt)+) => {
        sql!(
            $mode,
            "licenses/filtered" + $file,
            after = $filter.after.unwrap_or_default(), store = $filter.store, account = $filter.account,
            license_id = $filter.license_id, subscription_id = $filter.subscription_id,
            entitled = $filter.entitled, reason = $filter.reason, stale = $filter.stale, store_disagrees = $filter.store_disagrees,
            $($parameter)+
        )
    };
}

impl Db {
    pub async fn licenses_by_id(&self, licenses: Vec<LicenseNumber>) -> Result<Rows<License>> {
        self.page(sql!(Alone, "licenses/by_id", licenses)).await
    }

    pub async fn license_in_full(&self, id: LicenseNumber) -> Result<Option<(License, LicenseDetails)>> {
        self.first(sql!(Alone, "licenses/by_id", licenses = vec![id])).await
    }

    pub async fn license_ids_by_key(&self, store: Option<&str>, key: &Key) -> Result<Vec<LicenseNumber>> {
        let hash_as_typed = key.hash_as_typed.as_ref().map(|hash| &hash[..]);
        let ids =
            self.all(sql!(Alone, "licenses/find_by_key", store, key_hash = &key.hash()[..], hash_as_typed)).await?;
        Ok(ids.into_iter().map(|Only(id)| id).collect())
    }

    pub async fn list_licenses(&self, filter: &LicenseFilter, limit: i64) -> Result<Rows<License>> {
        let is_narrow = filter.account.is_some() || filter.license_id.is_some() || filter.subscription_id.is_some();
        if is_narrow || filter.may_match_plainly_valid() {
            return self.page(filtered!(Request, filter, "licenses/list", limit)).await;
        }
        let _turn = self.turn_to_search().await?;
        self.page(filtered!(Unflushed, filter, "licenses/list_by_state", limit)).await
    }

    /// The only way that keys leave the database, other than to their store.
    pub async fn export_licenses(
        &self,
        store: Option<&str>,
        after: LicenseNumber,
        limit: i64,
        with_keys: bool,
    ) -> Result<Vec<(License, LicenseDetails, Option<String>)>> {
        let rows = self.raw_page(sql!(Request, "licenses/export", after, limit, store, with_keys)).await?.rows;
        rows.iter()
            .map(|row| Ok((License::from_row(row)?, LicenseDetails::from_row(row)?, field(row, "license_key")?)))
            .collect()
    }

    pub async fn remove_license(&self, license: LicenseNumber) -> Result<bool> {
        Ok(!self.rows(sql!(Request, "licenses/remove", license)).await?.is_empty())
    }

    pub async fn licenses_with_hashes(&self, hashes: &[[u8; 32]]) -> Result<Vec<(LicenseNumber, Vec<u8>)>> {
        let key_hashes = Vec::from_iter(hashes.iter().map(|hash| &hash[..]));
        let rows = self.rows(sql!(Unflushed, "licenses/find_by_keys", key_hashes)).await?;
        rows.iter().map(|row| Ok((field(row, "id")?, field(row, "key_hash")?))).collect()
    }
}

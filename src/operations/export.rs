//! Exports licenses as CSV that is safe to open in a spreadsheet. If the file includes the keys, `import` can read it
//! back.

use super::Operations;
use super::cells::{self, Content};
use std::io::Write;

const PAGE: i64 = 2000;
const COLUMNS: [&str; 14] = [
    "entitled_id",
    "store",
    "license_id",
    "subscription_id",
    "account",
    "client_domain",
    "installation_id",
    "entitled",
    "reason",
    "store_status",
    "expires_at",
    "verified_at",
    "entitlements",
    "has_subscription",
];

/// These columns come after `license_key`, so that a script which counts columns still finds the key in the same
/// position.
const LATER_COLUMNS: [&str; 3] = ["license_id_confirmed", "subscription_id_confirmed", "product"];

impl Operations {
    pub async fn export(&self, store: Option<&str>, with_keys: bool, out: impl Write) -> anyhow::Result<()> {
        self.known_store(store).await?;
        if with_keys {
            self.record(crate::model::Action::KeysExported, store, None).await?;
        }
        let mut csv = csv::Writer::from_writer(out);
        let header = Vec::from_iter(COLUMNS.into_iter().chain(with_keys.then_some("license_key")).chain(LATER_COLUMNS));
        csv.write_record(&header)?;
        let mut after = Default::default();
        loop {
            let page = self.db.export_licenses(store, after, PAGE, with_keys).await?;
            if page.is_empty() {
                return Ok(csv.flush()?);
            }
            for (license, details, key) in page {
                after = license.id;
                let cells: [Option<String>; COLUMNS.len()] = [
                    Some(license.id.to_string()),
                    Some(license.store),
                    license.license_id.map(|id| id.to_string()),
                    license.subscription_id.map(|id| id.to_string()),
                    license.account,
                    details.client_domain,
                    details.installation_id,
                    Some(license.entitled.to_string()),
                    Some(license.reason.to_string()),
                    license.store_status,
                    license.expires_at.map(|at| at.to_string()),
                    license.verified_at.map(|at| at.to_string()),
                    Some(license.entitlements.to_string()),
                    license.has_subscription.map(|has| has.to_string()),
                ];
                let later: [String; LATER_COLUMNS.len()] = [
                    details.license_id_confirmed.to_string(),
                    details.subscription_id_confirmed.to_string(),
                    license.product.unwrap_or_default(),
                ];
                let row = cells.into_iter().map(Option::unwrap_or_default).chain(key).chain(later);
                for (cell, column) in row.zip(&header) {
                    csv.write_field(cells::write(&cell, Content::of(column)).as_bytes())?;
                }
                csv.write_record(None::<&[u8]>)?;
            }
        }
    }
}

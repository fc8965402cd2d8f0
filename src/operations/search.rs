//! Finding keys in text that people have typed, and accounts in any letter case.

use super::{Operations, Result, accounts};
use crate::model::{Key, LicenseNumber};
use crate::woonoow::scrub;
use std::ops::Range;

pub const MAX_TEXT_BYTES: usize = 1000;
pub const MOST_ACCOUNTS: i64 = 20;

impl Operations {
    /// Each registered key that stands in this text, with its place.
    pub async fn keys_in(&self, text: &str) -> Result<Vec<(LicenseNumber, Range<usize>)>> {
        let mut found = self.db.keys_in(&[text]).await?.concat();
        // The whole text may be a key that is short, or that has to be found as typed.
        found
            .extend(self.db.license_ids_by_key(None, &Key::new(text)).await?.into_iter().map(|id| (id, 0..text.len())));
        Ok(found)
    }

    pub(super) async fn without_keys(&self, text: &str) -> Result<String> {
        Ok(scrub::mask(text, self.keys_in(text).await?.into_iter().map(|(_, place)| place).collect()))
    }

    pub async fn accounts_like(&self, text: &str) -> Result<Vec<String>> {
        let Some(name) = accounts::stored_name(text) else { return Ok(Vec::new()) };
        let small = String::from_iter(name.chars().filter_map(|letter| letter.to_lowercase().next()));
        let capital = |letter: char| Some(letter.to_uppercase()).filter(|upper| upper.len() == 1)?.next();
        let capitals = String::from_iter(small.chars().map(|letter| capital(letter).unwrap_or(letter)));
        let mut found = self.db.accounts_in_any_case(&small, &capitals, MOST_ACCOUNTS).await?;
        if !found.contains(&name) && !self.account(&name, None).await?.licenses.is_empty() {
            found.insert(0, name);
        }
        Ok(found)
    }
}

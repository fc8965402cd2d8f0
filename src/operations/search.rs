//! Finding keys, accounts and numbers in whatever a customer has written.

use super::{Operations, Result};
use crate::model::{Key, OurLicenseId};
use crate::woonoow::scrub;
use std::ops::Range;

const MOST_ACCOUNTS: i64 = 20;
const MOST_NUMBERS: usize = 5;
/// A shorter word or part of a name would match too much.
const SHORTEST_PART: usize = 3;

impl Operations {
    /// Each registered key that stands in this text, with its place.
    pub async fn keys_in(&self, text: &str) -> Result<Vec<(OurLicenseId, Range<usize>)>> {
        let keys = self.db.keys_in(&[text]).await?.into_iter().flatten();
        let mut found = Vec::from_iter(keys.map(|key| (key.license, key.place)));
        // The whole text may be a key that is short, or that has to be found as typed.
        found
            .extend(self.db.license_ids_by_key(None, &Key::new(text)).await?.into_iter().map(|id| (id, 0..text.len())));
        Ok(found)
    }

    pub(super) async fn without_keys(&self, text: &str) -> Result<String> {
        Ok(scrub::mask(text, self.keys_in(text).await?.into_iter().map(|(_, place)| place).collect()))
    }

    /// Those that the text is, or else those that one of its words is.
    pub async fn accounts_in(&self, text: &str) -> Result<Vec<String>> {
        let whole = self.db.accounts_named(&unwrappings(text), MOST_ACCOUNTS).await?;
        // An address may itself hold an apostrophe, so a word is tried both whole and in parts.
        let parts = words(text).flat_map(|word| word.split(['\'', '’', '=']).chain([word]));
        let names = Vec::from_iter(parts.filter(|word| word.len() >= SHORTEST_PART && word.parse::<i64>().is_err()));
        Ok(if whole.is_empty() { self.db.accounts_named(&names, MOST_ACCOUNTS).await? } else { whole })
    }

    pub async fn accounts_containing(&self, text: &str) -> Result<Vec<String>> {
        match without_wrapping(text) {
            part if (SHORTEST_PART..=super::registration::MAX_TEXT_BYTES).contains(&part.len()) => {
                Ok(self.db.accounts_containing(part, MOST_ACCOUNTS).await?)
            }
            _ => Ok(Vec::new()),
        }
    }
}

/// In a longer text, a small number without a `#` is more likely a count or a day than an id.
pub fn numbers_in(text: &str) -> Vec<i64> {
    let is_an_id =
        |word: &&str| word.len() >= SHORTEST_PART || words(text).count() <= 2 || text.contains(&format!("#{word}"));
    words(text)
        .filter(|word| word.parse::<i64>().is_ok())
        .filter(is_an_id)
        .flat_map(str::parse)
        .take(MOST_NUMBERS)
        .collect()
}

pub fn without_wrapping(text: &str) -> &str {
    text.trim_matches(|letter: char| !letter.is_alphanumeric())
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c.is_whitespace() || "<>()[]\",;:#".contains(c))
        .map(without_wrapping)
        .filter(|word| !word.is_empty())
}

/// The text with none, some or all of the punctuation around it.
fn unwrappings(text: &str) -> Vec<&str> {
    let is_wrapping = |letter: char| !letter.is_alphanumeric();
    let starts = std::iter::successors(Some(text), |text| text.strip_prefix(is_wrapping)).take(3);
    starts.flat_map(|text| std::iter::successors(Some(text), |text| text.strip_suffix(is_wrapping)).take(3)).collect()
}

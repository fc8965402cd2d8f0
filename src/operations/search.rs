//! Finding keys in text that people have typed, and accounts in any letter case.

use super::{Operations, Result, accounts};
use crate::model::{Key, LicenseNumber};
use crate::woonoow::scrub;
use std::ops::Range;

/// A shorter key is looked for only as the whole text, since it may well be a word.
const SHORTEST_KEY: usize = 8;
const LONGEST_KEY: usize = super::registration::MAX_TEXT_BYTES;
pub const MAX_TEXT_BYTES: usize = 1000;
pub const MOST_ACCOUNTS: i64 = 20;

impl Operations {
    /// Each registered key that stands in this text, with its place.
    pub async fn keys_in(&self, text: &str) -> Result<Vec<(LicenseNumber, Range<usize>)>> {
        let places = possible_keys(&text[..text.floor_char_boundary(MAX_TEXT_BYTES)]);
        let hashes = Vec::from_iter(places.iter().map(|place| Key::new(&text[place.clone()]).hash()));
        let found = self.db.licenses_with_hashes(&hashes).await?;
        let matches = found.iter().flat_map(|(id, hash)| {
            hashes
                .iter()
                .zip(&places)
                .filter(move |(tried, _)| tried[..] == *hash)
                .map(|(_, place)| (*id, place.clone()))
        });
        Ok(matches.collect())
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

/// The whole text, and each stretch without a space that cuts no run of ASCII letters and digits.
fn possible_keys(text: &str) -> Vec<Range<usize>> {
    let is_inside_a_run = |at: usize| {
        let (before, after) = text.as_bytes().split_at(at);
        let follows_an_escape = matches!(before, [.., b'%', _, _]);
        !follows_an_escape
            && [before.last(), after.first()].iter().all(|byte| byte.is_some_and(u8::is_ascii_alphanumeric))
    };
    let edges = Vec::from_iter((0..=text.len()).filter(|&at| text.is_char_boundary(at) && !is_inside_a_run(at)));
    let stretches = edges.iter().enumerate().flat_map(|(place, &start)| {
        let fits =
            move |end: &&usize| **end - start <= LONGEST_KEY && !text[start..**end].contains(char::is_whitespace);
        edges[place..].iter().take_while(fits).map(move |&end| start..end)
    });
    stretches.filter(|stretch| stretch.len() >= SHORTEST_KEY).chain(std::iter::once(0..text.len())).collect()
}

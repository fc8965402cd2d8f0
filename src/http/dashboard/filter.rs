//! Defines `Filter`, the URL query that narrows a list, and builds links from that query. A link that changes one
//! parameter keeps the other parameters. Only the cursor `after` is dropped, so that the changed list starts at its
//! first page.

use super::widgets::Pager;
use super::{Failure, address, wording};
use actix_web::{FromRequest, HttpRequest, dev::Payload, http::StatusCode};
use serde::de::DeserializeOwned;
use std::future::{Ready, ready};

#[derive(Clone)]
pub struct Filter<T> {
    /// The parsed filter. A parameter with an empty value counts as absent.
    pub given: T,
    /// The query's parameters as they were sent, except for the page's cursor.
    pairs: Vec<(String, String)>,
}

/// A query parameter for which the page has no visible input field. The page shows the parameter as a small link, and
/// clicking the link removes the parameter from the query.
pub struct Chip<'a> {
    pub name: &'a str,
    pub value: &'a str,
    pub words: String,
    pub without: String,
}

impl<T: DeserializeOwned> FromRequest for Filter<T> {
    type Error = Failure;
    type Future = Ready<Result<Self, Failure>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let mut pairs = Vec::from_iter(url::form_urlencoded::parse(request.query_string().as_bytes()).into_owned());
        let filled = serde_urlencoded::to_string(Vec::from_iter(pairs.iter().filter(|(_, value)| !value.is_empty())));
        let given = serde_urlencoded::from_str(&filled.unwrap_or_default());
        pairs.retain(|(name, _)| name != "after");
        let unreadable =
            |_| Failure::new(StatusCode::BAD_REQUEST, "the filter cannot be read; use the page's own form");
        ready(given.map(|given| Self { given, pairs }).map_err(unreadable))
    }
}

impl<T> Filter<T> {
    pub fn narrows(&self) -> bool {
        self.pairs.iter().any(|(_, value)| !value.is_empty())
    }

    /// Returns whether the query has this parameter, even with an empty value.
    pub fn names(&self, field: &str) -> bool {
        self.pairs.iter().any(|(name, _)| name == field)
    }

    pub fn chips(&self, fields_on_the_page: &[&str]) -> Vec<Chip<'_>> {
        let others = self.pairs().filter(|(name, value)| !value.is_empty() && !fields_on_the_page.contains(name));
        Vec::from_iter(others.map(|(name, value)| Chip {
            name,
            value,
            words: wording::filter(name, value),
            without: address("", self.pairs().filter(|(other, _)| *other != name)),
        }))
    }

    /// Builds the links to the neighbouring pages. `after` is this page's cursor, and `previous` and `next` are its
    /// neighbours' cursors. The first page has no cursor.
    pub fn pager(&self, after: Option<impl Sized>, previous: Option<impl ToString>, next: Option<&str>) -> Pager {
        let page = |cursor: Option<&str>| address("", self.pairs().chain(cursor.map(|cursor| ("after", cursor))));
        let previous = previous.map(|cursor| cursor.to_string());
        Pager { previous: after.map(|_| page(previous.as_deref())), next: next.map(|cursor| page(Some(cursor))) }
    }

    /// Builds the links to the neighbouring pages of a list whose cursor is an offset. `before` is this page's offset,
    /// that is, the number of items on earlier pages.
    pub fn pager_by_count(&self, before: i64, size: i64, total: i64) -> Pager {
        let next = Some(before + size).filter(|&next| next < total).map(|next| next.to_string());
        let previous = Some(before.min(total) - size).filter(|&previous| previous > 0);
        self.pager((before > 0).then_some(before), previous, next.as_deref())
    }

    /// Returns whether the query sets no parameters other than `fields`. The cursor and parameters with an empty value
    /// are ignored.
    pub fn has_only(&self, fields: &[&str]) -> bool {
        self.chips(fields).is_empty()
    }

    pub fn query(&self) -> String {
        address("", self.pairs())
    }

    /// Returns the query string with the parameter `name` set to `value`.
    pub fn with(&self, name: &str, value: &str) -> String {
        address("", self.pairs().filter(|(other, _)| *other != name).chain([(name, value)]))
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.pairs.iter().map(|(name, value)| (&**name, &**value))
    }
}

//! Handles the dashboard's search box. The search text may be a license key, so it must stay out of URLs. The text is
//! therefore sent by POST, and the browser is redirected to a URL that holds only the ids and account names found. The
//! one exception is a search for part of a name: if some account's name contains each word of the text, the text itself
//! goes into the URL.

use super::customer::Customer;
use super::filter::Filter;
use super::form::Form;
use super::session::Session;
use super::times::Moment;
use super::widgets::{Badge, HasBadge, Pager, total};
use super::{PAGE_SIZE, PageReply, address, redirect, wording};
use crate::db::accounts::MatchingAccount;
use crate::model::{EventFilter, License, LicenseFilter, OurLicenseId, Power, StoreLicenseId, SubscriptionId};
use crate::operations::search::{self, MOST_ACCOUNTS_COUNTED, Number};
use crate::operations::{Operations, Refusal, Result};
use askama::Template;

pub const TOO_LONG: &str = "/search?outcome=too_long";
const NOTHING: &str = "/search?outcome=nothing";
const MOST_MATCHES: usize = 40;

#[derive(serde::Deserialize)]
pub struct SearchQuery {
    outcome: Option<String>,
    /// Text to look for inside the names of accounts.
    name: Option<String>,
    /// How many matching accounts the earlier pages have shown.
    after: Option<u32>,
}

#[derive(Template)]
#[template(path = "search.html")]
struct Results<'a> {
    session: &'a Session,
    heading: String,
    help: Option<&'static str>,
    matches: Vec<Match>,
    accounts: Vec<MatchingAccount>,
    pager: Pager,
}

/// One search result, such as an account or an order that the search text names.
struct Match {
    what: String,
    /// The address of the page that shows this match in full.
    link: String,
    licenses: Vec<License>,
    more: bool,
}

pub async fn submit(Form { operations, fields, .. }: Form) -> PageReply {
    let text = fields.get("text").replace(char::is_control, " ");
    Ok(redirect(&destination(&operations, text.trim()).await?).finish())
}

async fn destination(operations: &Operations, text: &str) -> Result<String> {
    if search::is_too_long(text) {
        return Ok(TOO_LONG.to_owned());
    }
    let keys = operations.licenses_of_keys_in(text).await?;
    let mut found = Vec::from_iter(keys.iter().map(|key| ("key_of", key.license.to_string())));
    if let [key] = &keys[..]
        && key.is_exact
    {
        return Ok(Customer::License(key.license).address(""));
    }
    if found.is_empty() {
        found.extend(operations.accounts_in(text).await?.into_iter().map(|name| ("account", name)));
        for number in search::numbers_in(text) {
            if !by_number(operations, number).await?.is_empty() {
                found.push(match number {
                    Number::Order(id) => ("order", id.to_string()),
                    Number::Any(id) => ("number", id.to_string()),
                });
            }
        }
    }
    Ok(match &found[..] {
        [("account", name)] => Customer::Account(name.clone()).address(""),
        [] => match search::name_in(text) {
            Some(name) if operations.some_account_matches(name).await? => address("/search", [("name", name)]),
            _ => NOTHING.to_owned(),
        },
        _ => address("/search", found.iter().map(|(kind, value)| (*kind, &**value))),
    })
}

pub async fn show(operations: Operations, session: Session, query: Filter<SearchQuery>) -> PageReply {
    let (mut matches, mut accounts, mut pager) = (Vec::new(), Vec::new(), Pager { previous: None, next: None });
    for (kind, value) in query.pairs().take(MOST_MATCHES) {
        match (kind, value.parse()) {
            ("number", Ok(id)) => matches.extend(by_number(&operations, Number::Any(id)).await?),
            ("order", Ok(id)) => matches.extend(by_number(&operations, Number::Order(id)).await?),
            ("key_of", Ok(id)) => {
                let what = "A license whose key is in that text".to_owned();
                matches.extend(of(&operations, what, Customer::License(OurLicenseId(id))).await?);
            }
            ("account", _) => {
                matches.extend(of(&operations, format!("Account {value}"), Customer::Account(value.into())).await?);
            }
            _ => {}
        }
    }
    if let Some(name) = &query.given.name {
        let before = i64::from(query.given.after.unwrap_or(0));
        accounts = operations.matching_accounts(name, before, PAGE_SIZE).await?;
        pager = query.pager_by_count(before, PAGE_SIZE, accounts.first().map_or(0, |account| account.total));
    }
    let (heading, help) = match (query.given.outcome.as_deref(), accounts.first()) {
        (_, Some(first)) => (
            total(first.total, MOST_ACCOUNTS_COUNTED, "account"),
            Some("These have what you typed in their name. Make sure that you open the right one."),
        ),
        _ if !matches.is_empty() => (wording::many(matches.len() as i64, "result"), None),
        (Some("too_long"), _) => (
            "That is too much to search".to_owned(),
            Some("Paste only the part that has the customer's key, address or order number."),
        ),
        _ if !query.narrows() => (
            "Search again".to_owned(),
            Some("A search is not kept while you sign in, because it may hold a key. Type or paste it once more."),
        ),
        _ => (
            "Nothing matches".to_owned(),
            Some(
                "Try their key, their address or name, or a number such as #1234. A key is known here only once it \
                 has been added, and an order once a webhook has named it. So they may still have paid: look in the \
                 store.",
            ),
        ),
    };
    session.show(&Results { session: &session, heading, help, matches, accounts, pager })
}

async fn of(operations: &Operations, what: String, customer: Customer) -> Result<Option<Match>> {
    let mut licenses = match customer.licenses(operations).await {
        Err(Refusal::Missing(..)) => Vec::new(),
        licenses => licenses?,
    };
    let more = licenses.len() > PAGE_SIZE as usize;
    licenses.truncate(PAGE_SIZE as usize);
    Ok((!licenses.is_empty()).then(|| Match { what, link: customer.address(""), licenses, more }))
}

async fn by_number(operations: &Operations, number: Number) -> Result<Vec<Match>> {
    let id = match number {
        Number::Order(id) => return Ok(Vec::from_iter(of_order(operations, id).await?)),
        Number::Any(id) => id,
    };
    let (mut matches, page) = (Vec::new(), LicenseFilter { limit: Some(PAGE_SIZE), ..LicenseFilter::default() });
    for (what, field, filter) in [
        ("License", "license_id", LicenseFilter { license_id: Some(StoreLicenseId(id)), ..page.clone() }),
        ("Subscription", "subscription_id", LicenseFilter { subscription_id: Some(SubscriptionId(id)), ..page }),
    ] {
        let found = operations.list_licenses(&filter).await?.licenses;
        if !found.data.is_empty() {
            let (what, link) = (format!("{what} #{id}"), format!("/licenses?{field}={id}"));
            matches.push(Match { what, link, more: found.next.is_some(), licenses: found.data });
        }
    }
    matches.extend(of_order(operations, id).await?);
    // For admins only, also try the number as our own `id` of a license. Customers do not normally see that id, but an
    // admin may have it from a command's output or from the log.
    if operations.caller.role.may(Power::Administer) {
        let what = format!("For engineers: id {id} in entitled");
        matches.extend(of(operations, what, Customer::License(OurLicenseId(id))).await?);
    }
    Ok(matches)
}

async fn of_order(operations: &Operations, id: i64) -> Result<Option<Match>> {
    let filter = EventFilter { order_id: Some(id), limit: Some(PAGE_SIZE), ..EventFilter::default() };
    let (events, mut licenses) = (operations.list_events(&filter).await?, Vec::new());
    for event in &events.data {
        licenses.extend(operations.db.event_licenses(event.id, PAGE_SIZE).await?);
    }
    licenses.sort_by_key(|license| license.id);
    licenses.dedup_by_key(|license| license.id);
    let (what, link) = (format!("Order #{id}"), format!("/events?order_id={id}"));
    Ok((!events.data.is_empty()).then_some(Match { what, link, licenses, more: events.next.is_some() }))
}

impl HasBadge for MatchingAccount {
    fn badge(&self) -> Badge {
        if self.entitled { Badge::new("good", "Has access") } else { Badge::new("bad", "No access") }
    }
}

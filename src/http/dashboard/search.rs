//! One box finds a customer by account, key or any id. What was typed may be a key, so it comes by POST, and only what
//! it was found to be goes into the address of the results.

use super::customer::Customer;
use super::form::Form;
use super::session::Session;
use super::widgets::{HasBadge, Moment};
use super::{PAGE_SIZE, PageReply, address, redirect};
use crate::model::{EventFilter, License, LicenseFilter, OurLicenseId, StoreLicenseId, SubscriptionId};
use crate::operations::search::{numbers_in, without_wrapping};
use crate::operations::{Operations, Refusal, Result};
use actix_web::HttpRequest;
use askama::Template;
use std::collections::BTreeSet;

const MOST_MATCHES: usize = 40;

#[derive(Template)]
#[template(path = "search.html")]
struct Results<'a> {
    session: &'a Session,
    matches: Vec<Match>,
}

/// One thing that the text is.
struct Match {
    what: String,
    /// Where all of it is.
    link: String,
    licenses: Vec<License>,
    more: bool,
}

pub async fn submit(Form { operations, fields, .. }: Form) -> PageReply {
    let text = &fields.get("text").replace(char::is_control, " ");
    let mut found = BTreeSet::new();
    for (id, place) in operations.keys_in(text).await? {
        found.insert((
            if text[place].contains(without_wrapping(text)) { "key_of" } else { "key_within" },
            id.to_string(),
        ));
    }
    let has_key = found.iter().any(|(kind, _)| *kind == "key_of");
    found.extend(operations.accounts_in(text).await?.into_iter().map(|name| ("account", name)));
    for number in numbers_in(text) {
        let matches = by_number(&operations, number).await?;
        if has_key {
            found.extend(
                matches.iter().flat_map(|one| &one.licenses).map(|license| ("number_of", license.id.to_string())),
            );
        } else if !matches.is_empty() {
            found.insert(("number", number.to_string()));
        }
    }
    if found.is_empty() {
        found.extend(operations.accounts_containing(text).await?.into_iter().map(|name| ("account", name)));
    }
    let page = match Vec::from_iter(&found)[..] {
        [("key_of", id)] => format!("/licenses/{id}"),
        [("account", name)] => Customer::Account(name.clone()).address(""),
        _ => address("/search", found.iter().map(|(kind, value)| (*kind, &**value))),
    };
    Ok(redirect(&page).finish())
}

pub async fn show(operations: Operations, session: Session, request: HttpRequest) -> PageReply {
    let mut matches = Vec::new();
    for (kind, value) in url::form_urlencoded::parse(request.query_string().as_bytes()).take(MOST_MATCHES) {
        let (what, customer) = match (&*kind, value.parse()) {
            ("number", Ok(number)) => {
                matches.extend(by_number(&operations, number).await?);
                continue;
            }
            ("key_of", Ok(id)) => ("The key of a license".into(), Customer::License(OurLicenseId(id))),
            ("key_within", Ok(id)) => {
                ("A license whose key stands in that text".into(), Customer::License(OurLicenseId(id)))
            }
            ("number_of", Ok(id)) => ("An id of a license".into(), Customer::License(OurLicenseId(id))),
            _ => (format!("The account {value}"), Customer::Account(value.into())),
        };
        matches.extend(of(&operations, what, customer).await?);
    }
    session.show(&Results { session: &session, matches })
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

async fn by_number(operations: &Operations, number: i64) -> Result<Vec<Match>> {
    let (mut matches, page) = (Vec::new(), LicenseFilter { limit: Some(PAGE_SIZE), ..LicenseFilter::default() });
    for (what, field, filter) in [
        ("License", "license_id", LicenseFilter { license_id: Some(StoreLicenseId(number)), ..page.clone() }),
        ("Subscription", "subscription_id", LicenseFilter { subscription_id: Some(SubscriptionId(number)), ..page }),
    ] {
        let found = operations.list_licenses(&filter).await?.licenses;
        let (what, link) = (format!("{what} {number} in the store"), format!("/licenses?{field}={number}"));
        matches.extend((!found.data.is_empty()).then_some(Match {
            what,
            link,
            more: found.next.is_some(),
            licenses: found.data,
        }));
    }

    let order = operations
        .list_events(&EventFilter { order_id: Some(number), limit: Some(PAGE_SIZE), ..EventFilter::default() })
        .await?;
    let mut licenses = Vec::new();
    for event in &order.data {
        licenses.extend(operations.db.event_licenses(event.id, PAGE_SIZE).await?);
    }
    licenses.sort_by_key(|license| license.id);
    licenses.dedup_by_key(|license| license.id);
    let (what, link) = (format!("Order {number} in the store"), format!("/events?order_id={number}"));
    matches.extend((!order.data.is_empty()).then_some(Match { what, link, licenses, more: order.next.is_some() }));
    matches.extend(
        of(operations, format!("License {number} here in entitled"), Customer::License(OurLicenseId(number))).await?,
    );
    Ok(matches)
}

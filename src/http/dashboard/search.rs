//! One box finds a license by key, account or id. What was typed may be a key, so it comes by POST
//! and is repeated nowhere: in no address, page or cookie.

use super::input::Submission;
use super::session::Session;
use super::widgets::{HasBadge, Moment};
use super::{PageReply, licenses, redirect};
use crate::http::State;
use crate::model::{License, LicenseFilter, LicenseId, LicenseNumber, SubscriptionId};
use crate::operations::{Operations, Refusal, Result};
use actix_web::web;
use askama::Template;

#[derive(Template)]
#[template(path = "matches.html")]
struct Matches<'a> {
    session: &'a Session,
    licenses: Vec<License>,
    more: bool,
}

pub async fn submit(state: web::Data<State>, Submission { session, fields }: Submission) -> PageReply {
    let (licenses, more) = find(&state.operations(), fields.get("text")).await?;
    match &licenses[..] {
        [only] => Ok(redirect(&licenses::address(only.id)).finish()),
        _ => session.show(&Matches { session: &session, licenses, more }),
    }
}

/// Also returns whether some matches were left out.
async fn find(operations: &Operations, text: &str) -> Result<(Vec<License>, bool)> {
    let mut found = if_any(operations.licenses_with_key(None, text).await)?.unwrap_or_default();
    let mut filters = vec![LicenseFilter { account: Some(text.to_owned()), ..LicenseFilter::default() }];
    if let Ok(id) = text.trim_start_matches('#').parse() {
        found.extend(if_any(operations.license(LicenseNumber(id)).await)?);
        filters.push(LicenseFilter { license_id: Some(LicenseId(id)), ..LicenseFilter::default() });
        filters.push(LicenseFilter { subscription_id: Some(SubscriptionId(id)), ..LicenseFilter::default() });
    }
    let mut more = false;
    for filter in filters {
        if let Some(page) = if_any(operations.list_licenses(&filter).await)? {
            more |= page.next.is_some();
            found.extend(page.data);
        }
    }
    found.sort_by_key(|license| license.id);
    found.dedup_by_key(|license| license.id);
    Ok((found, more))
}

/// Text that cannot be a key may still be an account, and the other way round.
fn if_any<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Refusal::Field { .. } | Refusal::Missing(..)) => Ok(None),
        result => result.map(Some),
    }
}

//! The dashboard's page that lists and filters licenses, with an admin's buttons that act on all listed licenses.

use super::customer::Draft;
use super::filter::Filter;
use super::losses::LossFilters;
use super::session::Session;
use super::times::{AsProse, Moment};
use super::widgets::{HasBadge, Menu, Pager, total};
use super::{PAGE_SIZE, PageReply, bulk, wording};
use crate::model::{License, LicenseFilter, Power, Reason};
use crate::operations::Operations;
use askama::Template;

/// The page counts at most this many licenses. A larger total is shown as "over" this number.
const MOST_COUNTED: i64 = 100_000;

#[derive(Template)]
#[template(path = "licenses.html")]
struct LicenseList<'a> {
    session: &'a Session,
    filter: Filter<LicenseFilter>,
    menus: [Menu; 2],
    count: i64,
    losses: Option<LossFilters>,
    /// When the list is filtered by `denied_since` and not by `reason`, it leaves out licenses that have regained
    /// access through an override. This is the number of those licenses, as in "3 licenses", or `None` if there are
    /// none.
    overridden: Option<String>,
    pager: Pager,
    licenses: Vec<License>,
    draft: Draft,
}

pub async fn list(operations: Operations, session: Session, filter: Filter<LicenseFilter>) -> PageReply {
    page(&operations, &session, filter, Draft::default()).await
}

pub async fn page(
    operations: &Operations,
    session: &Session,
    filter: Filter<LicenseFilter>,
    draft: Draft,
) -> PageReply {
    let given = LicenseFilter { limit: filter.given.limit.or(Some(PAGE_SIZE)), ..filter.given.clone() };
    let page = operations.list_licenses(&given).await?;
    let place = operations.place_of_licenses(&given, MOST_COUNTED + 1).await?;
    let mut overridden = 0;
    if given.denied_since.is_some() && given.reason.is_none() {
        let with_override = LicenseFilter { reason: Some(Reason::Override), ..given.clone() };
        overridden = operations.place_of_licenses(&with_override, MOST_COUNTED + 1).await?.total;
    }
    session.show(&LicenseList {
        session,
        menus: [
            Menu::of_stores(&operations.config.store_ids(), given.store.as_deref()),
            Menu::of_words("reason", "Access", wording::reason, given.reason),
        ],
        count: place.total,
        losses: page.losses.filter(|counts| !counts.is_empty()).map(|counts| LossFilters::new(&counts, &filter)),
        overridden: (overridden > 0).then(|| total(overridden, MOST_COUNTED, "license")),
        pager: filter.pager(given.after, place.previous, page.licenses.next.as_deref()),
        licenses: page.licenses.data,
        filter,
        draft,
    })
}

impl LicenseList<'_> {
    fn total(&self) -> String {
        total(self.count, MOST_COUNTED, "license")
    }

    fn offers_actions(&self) -> bool {
        self.session.may(Power::Administer) && self.count > 0 && bulk::selection(&self.filter).is_ok()
    }

    /// Returns whether to show the button that gives all listed licenses an override ("temporary access"). The button
    /// is shown if `offers_actions` is true and the list is filtered by `denied_since`, or by the reason `valid`,
    /// `grace` or `grace_expired`. A list that is filtered only by the reason `denied` has no such button, because most
    /// denied licenses have really expired or been cancelled.
    fn offers_override(&self) -> bool {
        let LicenseFilter { denied_since, reason, .. } = &self.filter.given;
        self.offers_actions()
            && (denied_since.is_some() || matches!(reason, Some(Reason::Valid | Reason::Grace | Reason::GraceExpired)))
    }

    fn offers_end(&self) -> bool {
        self.offers_actions() && self.filter.given.reason == Some(Reason::Override)
    }
}

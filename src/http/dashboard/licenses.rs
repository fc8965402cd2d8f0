//! The list of licenses, and what an admin can do for all on it.

use super::customer::Draft;
use super::filter::Filter;
use super::form::Form;
use super::session::Session;
use super::widgets::{HasBadge, Menu, Moment, Pager, total};
use super::{PAGE_SIZE, PageReply, address, wording};
use crate::http::State;
use crate::model::{License, LicenseFilter, Power, Reason, Selection};
use crate::operations::{Operations, Refusal, Result, invalid, moment, overrides::grant};
use crate::words::{counted, time};
use actix_web::web;
use askama::Template;
use jiff::Timestamp;

const MOST_COUNTED: i64 = 100_000;

#[derive(Template)]
#[template(path = "licenses.html")]
struct LicenseList<'a> {
    session: &'a Session,
    filter: Filter<LicenseFilter>,
    menus: [Menu; 3],
    total: String,
    pager: Pager,
    licenses: Vec<License>,
    draft: Draft,
}

pub async fn list(operations: Operations, session: Session, filter: Filter<LicenseFilter>) -> PageReply {
    page(&operations, &session, filter, Draft::default()).await
}

async fn page(operations: &Operations, session: &Session, filter: Filter<LicenseFilter>, draft: Draft) -> PageReply {
    let given = LicenseFilter { limit: filter.given.limit.or(Some(PAGE_SIZE)), ..filter.given.clone() };
    let (page, place) =
        (operations.list_licenses(&given).await?, operations.place_of_licenses(&given, MOST_COUNTED + 1).await?);
    let pager = filter.pager(given.after, place.previous, page.licenses.next.as_deref());
    let menus = [
        Menu::of_stores(&operations.config.store_ids(), given.store.as_deref()),
        Menu::new("entitled", "Access", [(true, "Yes"), (false, "No")], given.entitled),
        Menu::of_words("reason", "Why", wording::reason, given.reason),
    ];
    session.show(&LicenseList {
        session,
        filter,
        menus,
        total: total(place.total, MOST_COUNTED),
        pager,
        licenses: page.licenses.data,
        draft,
    })
}

/// The same licenses as the list, where a selection can say that.
fn selection(filter: &Filter<LicenseFilter>) -> Result<Selection<'_>> {
    let LicenseFilter { store, reason, denied_since, store_status, .. } = &filter.given;
    if store.is_none() || !filter.has_only(&["store", "reason", "denied_since", "store_status", "limit"]) {
        return Err(invalid("the list", "must be narrowed to one store, and further only by why or since when"));
    }
    let denied_since = moment("denied_since", denied_since.as_deref())?;
    let (store, store_status) = (store.as_deref(), store_status.as_deref());
    Ok(Selection { store, reason: *reason, denied_since, store_status, ..Selection::default() })
}

pub async fn check_all(state: web::Data<State>, form: Form, filter: Filter<LicenseFilter>) -> PageReply {
    let list = format!("/licenses{}", filter.query());
    let notice = form.once(|operations| async move {
        let count = operations.check_many(&selection(&filter)?, Default::default()).await?;
        state.wake(filter.given.store.as_deref());
        Ok(format!(
            "You asked for checks of {} at {}. The list follows the store's answers.",
            counted(count, "license"),
            time(Timestamp::now())
        ))
    });
    form.session.confirm(&list, &notice.await?)
}

pub async fn let_all_in(state: web::Data<State>, mut form: Form, filter: Filter<LicenseFilter>) -> PageReply {
    let (length, note) = (form.fields.get("for").to_owned(), form.fields.get("note").to_owned());
    let (wanted, listed) = (grant(&length, &note, None), filter.clone());
    let notice = form.once(|operations| async move {
        let count = operations.set_override(&selection(&listed)?, &wanted?).await?;
        state.wake(None);
        Ok(format!(
            "You let in {} at {}. Once the store is mended, check them again.",
            counted(count, "license"),
            time(Timestamp::now())
        ))
    });
    match notice.await {
        Err(refusal @ Refusal::Field { .. }) => {
            form.session.address = format!("/licenses{}", filter.query());
            page(
                &form.operations,
                &form.session,
                filter,
                Draft { note, length: Some(length), problem: Some(refusal.to_string()) },
            )
            .await
        }
        notice => {
            let store = filter.given.store.as_deref().unwrap_or_default();
            form.session.confirm(&address("/licenses", [("store", store), ("reason", "override")]), &notice?)
        }
    }
}

impl LicenseList<'_> {
    fn offers_actions(&self) -> bool {
        self.session.may(Power::Administer) && !self.licenses.is_empty() && selection(&self.filter).is_ok()
    }

    /// Never all that the store denies, most of which have rightly ended.
    fn offers_override(&self) -> bool {
        let LicenseFilter { denied_since, reason, .. } = &self.filter.given;
        self.offers_actions()
            && (denied_since.is_some() || matches!(reason, Some(Reason::Valid | Reason::Grace | Reason::GraceExpired)))
    }
}

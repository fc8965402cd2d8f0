//! Listing licenses, and one license's story with what an admin can do about it.

use super::input::{Action, Filter};
use super::session::Session;
use super::widgets::{HasBadge, Menu, Moment, Pager};
use super::{PAGE_SIZE, Reply};
use crate::db::events::AuditEntry;
use crate::db::licenses::{License, LicenseFilter, Particulars, REASONS, Selection};
use crate::http::State;
use crate::operations::Page;
use crate::operations::licenses::{LicenseStory, NO_SUCH_LICENSE};
use actix_web::web;
use askama::Template;

/// Our id of a license. The route lets only digits through, but there can be too many of them.
type Id = Option<web::Path<i64>>;

#[derive(Template)]
#[template(path = "licenses.html")]
struct LicenseList<'a> {
    session: &'a Session,
    filter: Filter<LicenseFilter>,
    menus: [Menu; 2],
    pager: Pager,
    page: Page<License>,
}

#[derive(Template)]
#[template(path = "license.html")]
struct LicensePage<'a> {
    session: &'a Session,
    license: License,
    particulars: Particulars,
    explanation: String,
    timeline: Vec<AuditEntry>,
}

pub fn address(id: i64) -> String {
    format!("/licenses/{id}")
}

pub async fn list(state: web::Data<State>, session: Session, filter: Filter<LicenseFilter>) -> Reply {
    let (operations, given) = (state.operations(), &filter.given);
    let limit = given.limit.or(Some(PAGE_SIZE));
    let page = operations.list_licenses(&LicenseFilter { limit, ..given.clone() }).await?;
    let pager = filter.pager(given.after, page.next.as_deref());
    let menus = [
        Menu::new("store", &operations.config.store_ids(), given.store.as_deref()),
        Menu::new("reason", &REASONS, given.reason.as_deref()),
    ];
    session.show(&LicenseList { session: &session, filter, menus, pager, page })
}

pub async fn show(state: web::Data<State>, session: Session, id: Id) -> Reply {
    let story = state.operations().license_story(*id.ok_or(NO_SUCH_LICENSE)?).await?;
    let LicenseStory { license, particulars, explanation, timeline } = story;
    session.show(&LicensePage { session: &session, license, particulars, explanation, timeline })
}

pub async fn check(state: web::Data<State>, Action(form): Action, id: Id) -> Reply {
    let operations = state.operations();
    let license = operations.license(*id.ok_or(NO_SUCH_LICENSE)?).await?;
    operations.check(license.id, false).await?;
    state.wake(Some(&license.store));
    form.session.confirm(&address(license.id), "Queued a check. The store's answer will show in the timeline.")
}

pub async fn set_override(state: web::Data<State>, Action(form): Action, id: Id) -> Reply {
    let id = *id.ok_or(NO_SUCH_LICENSE)?;
    let selection = Selection { id: Some(id), ..Selection::default() };
    state.operations().set_override(&selection, form.fields.get("for"), form.fields.get("note")).await?;
    state.wake(None);
    form.session.confirm(&address(id), "Set the override. Checks go on underneath it.")
}

pub async fn clear_override(state: web::Data<State>, Action(form): Action, id: Id) -> Reply {
    let id = *id.ok_or(NO_SUCH_LICENSE)?;
    state.operations().clear_override(&Selection { id: Some(id), ..Selection::default() }).await?;
    state.wake(None);
    form.session.confirm(&address(id), "Ended the override. The store's verdict decides again.")
}

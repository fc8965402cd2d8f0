//! Listing licenses, and one license's story with what an admin can do about it.

use super::input::{Action, Filter};
use super::session::Session;
use super::widgets::{HasBadge, Menu, Moment, Pager};
use super::{PAGE_SIZE, PageReply};
use crate::http::State;
use crate::model::{AuditEntry, License, LicenseDetails, LicenseFilter, LicenseNumber, Selection};
use crate::operations::Page;
use crate::operations::licenses::{LicenseStory, NO_SUCH_LICENSE};
use crate::operations::overrides::grant;
use actix_web::web;
use askama::Template;

/// Our id of a license. The route lets only digits through, but there can be too many of them.
type Id = Option<web::Path<LicenseNumber>>;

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
    details: LicenseDetails,
    explanation: String,
    timeline: Vec<AuditEntry>,
}

pub fn address(id: LicenseNumber) -> String {
    format!("/licenses/{id}")
}

pub async fn list(state: web::Data<State>, session: Session, filter: Filter<LicenseFilter>) -> PageReply {
    let (operations, given) = (state.operations(), &filter.given);
    let limit = given.limit.or(Some(PAGE_SIZE));
    let page = operations.list_licenses(&LicenseFilter { limit, ..given.clone() }).await?;
    let pager = filter.pager(given.after, page.next.as_deref());
    let menus = [
        Menu::new("store", &operations.config.store_ids(), given.store.as_deref()),
        Menu::of_words("reason", given.reason),
    ];
    session.show(&LicenseList { session: &session, filter, menus, pager, page })
}

pub async fn show(state: web::Data<State>, session: Session, id: Id) -> PageReply {
    let story = state.operations().license_story(*id.ok_or(NO_SUCH_LICENSE)?).await?;
    let LicenseStory { license, details, explanation, timeline } = story;
    session.show(&LicensePage { session: &session, license, details, explanation, timeline })
}

pub async fn check(state: web::Data<State>, Action(form): Action, id: Id) -> PageReply {
    let operations = state.operations();
    let license = operations.license(*id.ok_or(NO_SUCH_LICENSE)?).await?;
    operations.check(license.id, false).await?;
    state.wake(Some(&license.store));
    form.session.confirm(&address(license.id), "Queued a check. The store's answer will show in the timeline.")
}

pub async fn set_override(state: web::Data<State>, Action(form): Action, id: Id) -> PageReply {
    let id = *id.ok_or(NO_SUCH_LICENSE)?;
    let selection = Selection { id: Some(id), ..Selection::default() };
    state.operations().set_override(&selection, &grant(form.fields.get("for"), form.fields.get("note"), None)?).await?;
    state.wake(None);
    form.session.confirm(&address(id), "Set the override. Checks go on underneath it.")
}

pub async fn clear_override(state: web::Data<State>, Action(form): Action, id: Id) -> PageReply {
    let id = *id.ok_or(NO_SUCH_LICENSE)?;
    state.operations().clear_override(&Selection { id: Some(id), ..Selection::default() }).await?;
    state.wake(None);
    form.session.confirm(&address(id), "Ended the override. The store's verdict decides again.")
}

//! The list of licenses.

use super::filter::Filter;
use super::session::Session;
use super::widgets::{HasBadge, Menu, Moment, Pager};
use super::{PAGE_SIZE, PageReply, wording};
use crate::model::{License, LicenseFilter};
use crate::operations::Operations;
use askama::Template;

#[derive(Template)]
#[template(path = "licenses.html")]
struct LicenseList<'a> {
    session: &'a Session,
    filter: Filter<LicenseFilter>,
    menus: [Menu; 3],
    pager: Pager,
    licenses: Vec<License>,
}

pub async fn list(operations: Operations, session: Session, filter: Filter<LicenseFilter>) -> PageReply {
    let given = &filter.given;
    let page =
        operations.list_licenses(&LicenseFilter { limit: given.limit.or(Some(PAGE_SIZE)), ..given.clone() }).await?;
    let pager = filter.pager(given.after, page.next.as_deref());
    let menus = [
        Menu::of_stores(&operations.config.store_ids(), given.store.as_deref()),
        Menu::new("entitled", "Access", [(true, "Yes"), (false, "No")], given.entitled),
        Menu::of_words("reason", "Why", wording::reason, given.reason),
    ];
    session.show(&LicenseList { session: &session, filter, menus, pager, licenses: page.data })
}

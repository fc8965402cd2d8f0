//! Each store's setup and rejected deliveries, and the hold on its checks.

use super::PageReply;
use super::input::Action;
use super::session::Session;
use super::widgets::{HasBadge, Moment, advice};
use crate::http::State;
use crate::operations::stores::Status;
use actix_web::web;
use askama::Template;

#[derive(Template)]
#[template(path = "stores.html")]
struct StoreList<'a> {
    session: &'a Session,
    status: Status,
}

pub async fn list(state: web::Data<State>, session: Session) -> PageReply {
    session.show(&StoreList { session: &session, status: state.operations().status().await? })
}

pub async fn pause(state: web::Data<State>, Action(form): Action, store: web::Path<String>) -> PageReply {
    state.operations().set_paused(&store, true).await?;
    form.session.confirm("/stores", &format!("Paused the checks of {store}. Its deliveries are still stored."))
}

pub async fn resume(state: web::Data<State>, Action(form): Action, store: web::Path<String>) -> PageReply {
    state.operations().set_paused(&store, false).await?;
    state.wake(Some(&store));
    form.session.confirm("/stores", &format!("Resumed the checks of {store}."))
}

//! The stores, troubled ones first, and each one's setup, rejected deliveries and hold.

use super::filter::Filter;
use super::form::Form;
use super::session::Session;
use super::widgets::{HasBadge, Moment, Pager, Tiles, advice, next_page};
use super::{Failure, PageReply, redirect};
use crate::http::State;
use crate::model::{Power, StoreStatus};
use crate::operations::Operations;
use crate::operations::stores::{Rejection, StoreReport};
use crate::words::Figure;
use actix_web::{http::StatusCode, web};
use askama::Template;

const STORES_A_PAGE: usize = 25;

#[derive(serde::Deserialize)]
pub struct Paging {
    /// How many came before.
    after: Option<usize>,
}

#[derive(Template)]
#[template(path = "stores.html")]
struct StoreList<'a> {
    session: &'a Session,
    total: usize,
    stores: Vec<StoreReport>,
    misdirected: Vec<Rejection>,
    pager: Pager,
}

#[derive(Template)]
#[template(path = "store.html")]
struct StorePage<'a> {
    session: &'a Session,
    store: StoreReport,
    url_is_local: bool,
}

pub async fn list(operations: Operations, session: Session, filter: Filter<Paging>) -> PageReply {
    let mut status = operations.status().await?;
    status.stores.sort_by_key(StoreReport::rank);
    let (total, before) = (status.stores.len(), filter.given.after.unwrap_or(0));
    let stores = Vec::from_iter(status.stores.into_iter().skip(before).take(STORES_A_PAGE));
    let next = Some(before + stores.len()).filter(|&next| next < total).map(|next| next.to_string());
    let pager = filter.pager(
        filter.given.after,
        before.min(total).checked_sub(STORES_A_PAGE).filter(|&previous| previous > 0),
        next.as_deref(),
    );
    session.show(&StoreList { session: &session, total, stores, misdirected: status.unknown_store_rejections, pager })
}

pub async fn show(operations: Operations, session: Session, id: web::Path<String>) -> PageReply {
    let store = operations.status().await?.stores.into_iter().find(|store| store.status.store == *id);
    let store = store.ok_or_else(|| Failure::new(StatusCode::NOT_FOUND, "there is no such store"))?;
    session.show(&StorePage { session: &session, store, url_is_local: operations.config.webhooks.url_is_local() })
}

pub async fn pause(state: web::Data<State>, form: Form, store: web::Path<String>) -> PageReply {
    set_paused(&state, form, store.into_inner(), true).await
}

pub async fn resume(state: web::Data<State>, form: Form, store: web::Path<String>) -> PageReply {
    set_paused(&state, form, store.into_inner(), false).await
}

pub async fn acknowledge(form: Form, store: web::Path<String>) -> PageReply {
    let (page, store) = (format!("/stores/{store}"), store.into_inner());
    form.once(|operations| async move { Ok(operations.acknowledge(&store).await?.to_string()) }).await?;
    Ok(redirect(&page).finish())
}

impl StorePage<'_> {
    fn tiles(&self) -> Tiles {
        Tiles::new(Some(&self.store.status.store), |reason| self.store.status.count(reason))
    }
}

async fn set_paused(state: &State, form: Form, store: String, paused: bool) -> PageReply {
    let store =
        form.once(|operations| async move { operations.set_paused(&store, paused).await.map(|()| store) }).await?;
    state.wake(Some(&store));
    Ok(redirect(&format!("/stores/{store}")).finish())
}

fn checks(status: &StoreStatus) -> &'static str {
    match status {
        StoreStatus { paused_at: Some(_), .. } => "Paused",
        StoreStatus { down_since: Some(_), .. } => "Store is down",
        StoreStatus { served: false, .. } => "Not running",
        _ => "Running",
    }
}

fn licenses(status: &StoreStatus) -> i64 {
    status.licenses.values().sum()
}

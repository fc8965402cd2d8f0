//! The dashboard's pages about stores. One page lists all stores, those with problems first. Each store also has its
//! own page, where an admin can pause, resume or probe the store.

use super::confirm::Question;
use super::filter::Filter;
use super::form::Form;
use super::problems::ProblemList;
use super::session::Session;
use super::times::{AsProse, Moment};
use super::widgets::{HasBadge, Pager, Tiles, total};
use super::{Failure, PageReply, address, wording};
use crate::db::stores::LastAnswer;
use crate::http::State;
use crate::model::{Action, AuditEntry, EventFilter, EventStatus, Power, Reading, Source, StoreStatus};
use crate::operations::stores::{Rejection, StoreReport};
use crate::operations::{Operations, Refusal};
use crate::time::words::{Figure, time};
use actix_web::{http::StatusCode, web};
use askama::Template;

const STORES_PER_PAGE: i64 = 25;
/// The page counts at most this many waiting webhooks. A larger total is shown as "over" this number.
const MOST_COUNTED: i64 = 10_000;

#[derive(serde::Deserialize)]
pub struct Paging {
    /// How many stores the earlier pages have shown.
    after: Option<u32>,
}

#[derive(Template)]
#[template(path = "stores.html")]
struct StoreList<'a> {
    session: &'a Session,
    total: i64,
    stores: Vec<StoreReport>,
    misdirected: Vec<Rejection>,
    pager: Pager,
}

#[derive(Template)]
#[template(path = "store.html")]
struct StorePage<'a> {
    session: &'a Session,
    store: StoreReport,
    /// The store's validate URL without its query, or `None` if this instance's configuration lacks the store.
    address: Option<String>,
    last_answer: LastAnswer,
    webhooks_waiting: String,
    /// The audit entries in which someone paused, resumed or probed the store, or ended its alarm about customers
    /// losing access. The list has the latest few of each kind, newest first.
    history: Vec<AuditEntry>,
    url_is_local: bool,
}

pub async fn list(operations: Operations, session: Session, filter: Filter<Paging>) -> PageReply {
    let mut status = operations.status().await?;
    status.stores.sort_by_key(StoreReport::rank);
    let (total, before) = (status.stores.len() as i64, filter.given.after.unwrap_or(0));
    let stores = Vec::from_iter(status.stores.into_iter().skip(before as usize).take(STORES_PER_PAGE as usize));
    let pager = filter.pager_by_count(before.into(), STORES_PER_PAGE, total);
    session.show(&StoreList { session: &session, total, stores, misdirected: status.unknown_store_rejections, pager })
}

async fn report_of(operations: &Operations, id: &str) -> Result<StoreReport, Failure> {
    let store = operations.status().await?.stores.into_iter().find(|store| store.status.store == id);
    store.ok_or_else(|| Failure::new(StatusCode::NOT_FOUND, "there is no such store"))
}

pub async fn show(operations: Operations, session: Session, id: web::Path<String>) -> PageReply {
    let store = report_of(&operations, &id).await?;
    let waiting = EventFilter {
        store: Some(id.clone()),
        status: Some(EventStatus::Pending),
        source: Some(Source::Webhook),
        ..EventFilter::default()
    };
    let waiting = operations.place_of_events(&waiting, MOST_COUNTED + 1).await?.total;
    // Show the store's validate URL without its query string, which may hold a secret that lets our calls through the
    // store's firewall.
    let address = operations.config.stores.get(id.as_str()).map(|store| &store.client.endpoint().url);
    session.show(&StorePage {
        session: &session,
        address: address.map(|url| url[..url::Position::AfterPath].to_owned()),
        last_answer: operations.db.last_answer(&id).await.map_err(Refusal::from)?,
        webhooks_waiting: total(waiting, MOST_COUNTED, "webhook"),
        history: operations.store_history(&id).await?,
        url_is_local: operations.config.webhooks.url_is_local(),
        store,
    })
}

pub async fn pause(form: Form, store: web::Path<String>) -> PageReply {
    let (page, note) = (format!("/stores/{store}"), form.fields.get("why").to_owned());
    let notice = form.once(|operations| async move {
        operations.pause(&store, &note).await?;
        Ok("You paused checks. Webhooks still arrive, and wait.".to_owned())
    });
    form.session.report(&page, &notice.await?)
}

pub async fn resume(state: web::Data<State>, form: Form, store: web::Path<String>) -> PageReply {
    let page = format!("/stores/{store}");
    let notice = form.once(|operations| async move {
        operations.resume(&store).await?;
        state.wake(Some(&store));
        Ok("You resumed checks. They go on as soon as the store answers.".to_owned())
    });
    form.session.report(&page, &notice.await?)
}

pub async fn probe(form: Form, store: web::Path<String>) -> PageReply {
    let page = format!("/stores/{store}");
    let notice = form.once(|operations| async move {
        let probe = operations.try_store(&store).await?;
        let result = match (probe.read.reading, probe.read.cause.as_deref()) {
            (_, Some(cause)) => format!("{}. For engineers: {cause}.", wording::fault(cause)),
            _ if !probe.shows_that_the_store_works() => "The store did not find a license that was good.".to_owned(),
            (Reading::Valid, _) => "The store answered, and said yes to a license.".to_owned(),
            _ => "The store answered, and said no to the key that was tried.".to_owned(),
        };
        Ok(format!("You tried the store once, which changed nothing. {result}"))
    });
    form.session.report(&page, &notice.await?)
}

pub async fn acknowledge(form: Form, store: web::Path<String>) -> PageReply {
    let page = format!("/stores/{store}");
    if let Some(losses) = report_of(&form.operations, &store).await?.status.loss_alarm
        && (!form.is_confirmed() || losses.count > form.fields.get("shown").parse().unwrap_or(0))
    {
        return form.ask(Question {
            title: "End the alarm?".to_owned(),
            consequence: format!(
                "This says that {} rightly lost access since {}. They stay without access, and the alarm cannot be \
                 raised for them again. The store's page keeps a link to their list.",
                wording::many(losses.count, "customer"),
                time(losses.since)
            ),
            button: "End the alarm".to_owned(),
            back: page,
            fields: vec![("shown", losses.count.to_string())],
        });
    }
    let notice = form.once(|operations| async move {
        Ok(match operations.acknowledge(&store).await? {
            0 => "The alarm had ended already.".to_owned(),
            count => format!("You ended the alarm about {}.", wording::many(count, "customer")),
        })
    });
    form.session.report(&page, &notice.await?)
}

impl StorePage<'_> {
    fn tiles(&self) -> Tiles {
        Tiles::new(Some(&self.store.status.store), |reason| self.store.status.count(reason))
    }

    fn problems(&self) -> ProblemList<'_> {
        ProblemList::new(self.session, &self.store.problems, Some(&self.store.status))
    }

    /// Returns the audit entry that began the present pause, or `None` if the store is not paused. Only the entries in
    /// `history` are searched.
    fn pause(&self) -> Option<&AuditEntry> {
        let paused_at = self.store.status.paused_at?;
        self.history.iter().rfind(|entry| entry.action == Action::Paused && entry.at >= paused_at)
    }

    /// If `entry` records that someone ended an alarm about customers losing access, returns a link to those customers'
    /// licenses. The entry's detail says when the losses began, and the link lists the store's licenses that have lost
    /// access since then. Returns `None` for any other entry.
    fn list_of_alarm(&self, entry: &AuditEntry) -> Option<String> {
        let (_, since) =
            entry.detail.as_ref().filter(|_| entry.action == Action::Acknowledged)?.split_once(" since ")?;
        Some(address("/licenses", [("store", &*self.store.status.store), ("denied_since", since)]))
    }
}

fn checks(status: &StoreStatus) -> &'static str {
    match status {
        StoreStatus { paused_at: Some(_), .. } => "Paused",
        StoreStatus { denials_unconfirmed: true, .. } => "Store finds no license",
        StoreStatus { down_since: Some(_), .. } => "Store is down",
        StoreStatus { served: false, .. } => "Not running",
        _ => "Running",
    }
}

fn licenses(status: &StoreStatus) -> i64 {
    status.licenses.values().sum()
}

//! The first page: whether anything needs attention, and what to do next.

use super::PageReply;
use super::plot::Plot;
use super::session::Session;
use super::widgets::{HasBadge, Moment, advice};
use crate::http::State;
use crate::model::{Health, StoreStatus};
use crate::operations::stores::StoreReport;
use actix_web::web;
use askama::Template;
use std::cmp::Reverse;

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview<'a> {
    session: &'a Session,
    /// Worst first.
    stores: Vec<StoreReport>,
    tiles: [Tile; 4],
    plot: Plot,
}

struct Tile {
    label: &'static str,
    count: i64,
    remark: String,
    tone: &'static str,
    link: &'static str,
}

pub async fn show(state: web::Data<State>, session: Session) -> PageReply {
    let operations = state.operations();
    let mut stores = operations.status().await?.stores;
    stores.sort_by_key(|store| Reverse(store.health));
    let plot = Plot::new(&operations.hourly_activity().await?);
    session.show(&Overview { session: &session, tiles: tiles(&stores), stores, plot })
}

impl Overview<'_> {
    fn headline(&self) -> String {
        match Vec::from_iter(self.stores.iter().filter(|store| store.health != Health::Ok))[..] {
            [] if self.lacks_licenses() => "Ready for your first license".to_owned(),
            [] => "Nothing needs attention".to_owned(),
            [store] => format!("Store {} needs attention", store.status.store),
            ref stores => format!("{} stores need attention", stores.len()),
        }
    }

    fn lacks_licenses(&self) -> bool {
        !self.stores.iter().any(|store| store.status.has_licenses)
    }

    fn lacks_webhooks(&self) -> bool {
        self.stores.iter().all(|store| store.status.last_webhook_at.is_none())
    }
}

fn tiles(stores: &[StoreReport]) -> [Tile; 4] {
    let total = |count: fn(&StoreStatus) -> i64| stores.iter().map(|store| count(&store.status)).sum::<i64>();
    let tone = |count, tone| if count > 0 { tone } else { "" };
    let (unresolved, stale) = (total(|store| store.failed_unresolved), total(|store| store.stale));
    let locked_out = total(|store| store.grace_expired);
    [
        Tile {
            label: "Backlog",
            count: total(|store| store.backlog),
            remark: format!("{} in the background", total(|store| store.background_backlog)),
            tone: "",
            link: "/events?status=pending",
        },
        Tile {
            label: "Failed events",
            count: total(|store| store.failed),
            remark: format!("{unresolved} with no verdict since"),
            tone: tone(unresolved, "warn"),
            link: "/events?status=failed",
        },
        Tile {
            label: "Stale licenses",
            count: stale,
            remark: format!("{} near the end of grace", total(|store| store.grace_ending)),
            tone: tone(stale, "warn"),
            link: "/licenses?stale=true",
        },
        Tile {
            label: "Grace expired",
            count: locked_out,
            remark: "Locked out, never denied".to_owned(),
            tone: tone(locked_out, "bad"),
            link: "/licenses?reason=grace_expired",
        },
    ]
}

//! The dashboard's home page. It shows how many customers have access, how many licenses have lately lost or gained
//! access, and which problems need attention.

use super::PageReply;
use super::plot::Plot;
use super::problems::ProblemList;
use super::session::Session;
use super::times::{AsProse, Moment};
use super::widgets::{HasBadge, Tiles};
use super::wording::many;
use crate::db::{accounts::Customers, activity::Hour};
use crate::model::{Health, Power};
use crate::operations::stores::{Status, StoreReport};
use crate::operations::{Operations, Refusal};
use crate::time::words::{Figure, time};
use askama::Template;

const MOST_STORES: usize = 5;

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview<'a> {
    session: &'a Session,
    customers: Customers,
    status: Status,
    hours: Vec<Hour>,
}

pub async fn show(operations: Operations, session: Session) -> PageReply {
    let (status, db) = (operations.status().await?, &operations.db);
    let (customers, hours) = tokio::try_join!(db.count_customers(), db.hourly_activity()).map_err(Refusal::from)?;
    session.show(&Overview { session: &session, customers, status, hours })
}

impl Overview<'_> {
    fn headline(&self) -> String {
        match self.customers {
            Customers { count: 0, .. } => "Ready for your first license".to_owned(),
            Customers { count: 1, entitled } => format!("{entitled} of 1 customer has access"),
            Customers { count, entitled } => {
                format!("{} of {} customers have access", entitled.grouped(), count.grouped())
            }
        }
    }

    fn trend(&self) -> String {
        let over =
            |hours: &[Hour]| hours.iter().fold((0, 0), |(lost, gained), hour| (lost + hour.lost, gained + hour.gained));
        let lately = &self.hours[self.hours.len().saturating_sub(2)..];
        let since = lately.first().map(|hour| time(hour.hour)).unwrap_or_default();
        match over(lately) {
            (0, 0) => format!("No license has lost or gained access since {since}."),
            (lost, gained) => {
                format!("Since {since}, {} lost access and {} gained it.", many(lost, "license"), gained.grouped())
            }
        }
    }

    fn lacks_webhooks(&self) -> bool {
        self.status.stores.iter().all(|store| store.status.last_webhook_at.is_none() && store.rejections.is_empty())
    }

    /// Returns the stores that have problems, with the worst first.
    fn troubled(&self) -> Vec<&StoreReport> {
        let mut stores = Vec::from_iter(self.status.stores.iter().filter(|store| store.health != Health::Ok));
        stores.sort_by_key(|store| store.rank());
        stores
    }

    fn problems_of<'a>(&self, store: &'a StoreReport) -> ProblemList<'a> {
        ProblemList::new(self.session, &store.problems, Some(&store.status))
    }

    fn tiles(&self) -> Tiles {
        // Each tile links to the list of licenses. If there is only one store, filter those links by that store,
        // because the list offers its bulk actions only when it is filtered by a store.
        let only_store = if let [store] = &self.status.stores[..] { Some(&*store.status.store) } else { None };
        Tiles::new(only_store, |reason| self.status.stores.iter().map(|store| store.status.count(reason)).sum())
    }

    fn plots(&self) -> [Plot; 2] {
        [
            Plot::new("Access lost", &self.hours, &[("license", "lost", |hour| hour.lost)]),
            Plot::new(
                "Traffic",
                &self.hours,
                &[("webhook", "deliveries", |hour| hour.deliveries), ("answer", "verdicts", |hour| hour.verdicts)],
            ),
        ]
    }
}

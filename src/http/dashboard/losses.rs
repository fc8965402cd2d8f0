//! Builds the summary that the list of licenses shows when it is filtered by `denied_since`. The summary counts the
//! licenses by the hour in which they lost access, and also by their status at the store. The hours and statuses are
//! links that narrow the list.

use super::filter::Filter;
use super::times::Moment;
use super::wording::many;
use crate::model::{LicenseFilter, LossCount};
use crate::time::words::Figure;
use askama::{Template, filters::HtmlSafe};
use jiff::Timestamp;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// How many hours the summary shows at first: the hours in which the most licenses lost access. The other hours are in
/// a collapsed section, so that an incident stands out from everyday cancellations.
const WORST_HOURS: usize = 4;

#[derive(Template)]
#[template(path = "losses.html")]
pub struct LossFilters {
    /// For each store status, how many licenses with that status lost access. The commonest status comes first.
    statuses: Vec<StatusTotal>,
    /// The hours in which the most licenses lost access, newest first. `other_hours` is in the same order.
    worst_hours: Vec<HourTotal>,
    other_hours: Vec<HourTotal>,
    most_per_hour: i64,
}

struct StatusTotal {
    status: String,
    count: i64,
    /// The link that narrows the list to this status. Licenses without a status get no link, because no filter selects
    /// them.
    link: Option<String>,
}

struct HourTotal {
    since: Timestamp,
    count: i64,
    statuses: String,
    link: String,
}

impl HtmlSafe for LossFilters {}

impl LossFilters {
    pub fn new(counts: &[LossCount], filter: &Filter<LicenseFilter>) -> Self {
        let statuses = Vec::from_iter(by_status(counts).into_iter().map(|(status, count)| StatusTotal {
            status: status.unwrap_or("no status").to_owned(),
            count,
            link: status.map(|status| filter.with("store_status", status)),
        }));
        let hour_of = |count: &LossCount| count.since.as_second() / 3600;
        let mut hours = Vec::from_iter(counts.chunk_by(|a, b| hour_of(a) == hour_of(b)).map(|of_hour| {
            let since = of_hour.iter().map(|count| count.since).min().unwrap_or_default();
            let in_words = |(status, count): (Option<&str>, i64)| {
                format!("{} {}", count.grouped(), status.unwrap_or("without a status"))
            };
            HourTotal {
                since,
                count: of_hour.iter().map(|count| count.licenses).sum(),
                statuses: Vec::from_iter(by_status(of_hour).into_iter().map(in_words)).join(", "),
                link: filter.with("denied_since", &since.to_string()),
            }
        }));
        hours.sort_by_key(|hour| Reverse(hour.count));
        let most_per_hour = hours.first().map_or(0, |hour| hour.count);
        let mut other_hours = hours.split_off(hours.len().min(WORST_HOURS));
        hours.sort_by_key(|hour| Reverse(hour.since));
        other_hours.sort_by_key(|hour| Reverse(hour.since));
        Self { statuses, worst_hours: hours, other_hours, most_per_hour }
    }

    fn other_hours_in_words(&self) -> String {
        let count = self.other_hours.iter().map(|hour| hour.count).sum();
        format!("{} in {}", many(count, "license"), many(self.other_hours.len() as i64, "quieter hour"))
    }
}

/// Sums the numbers of licenses by store status, with the commonest status first.
fn by_status(counts: &[LossCount]) -> Vec<(Option<&str>, i64)> {
    let mut totals = BTreeMap::new();
    for count in counts {
        *totals.entry(count.store_status.as_deref()).or_default() += count.licenses;
    }
    let mut totals = Vec::from_iter(totals);
    totals.sort_by_key(|&(_, count)| Reverse(count));
    totals
}

//! Requests checks of many licenses, and sets or clears their overrides. Each statement handles one page of the
//! selected licenses, so that no statement holds many locks for long.

use super::types::Interval;
use super::{Db, Result};
use crate::model::{Grant, OurLicenseId, Selection, Source};
use jiff::Timestamp;

const PAGE: i64 = 10_000;

#[derive(Clone, Copy)]
pub struct CheckRequest {
    pub source: Source,
    pub background: bool,
    /// Whether a bare denial is believed at once, without a probe to confirm that the store works. A forced check is
    /// also made while the store is down, but not while it is paused.
    pub force: bool,
    /// Whether to activate each license whose check shows that it may need an activation.
    pub activate: bool,
}

#[derive(Default)]
pub struct Selected {
    pub count: i64,
    /// The time at which the checks were requested. If the licenses fill several pages, this is the time for the first
    /// page. It is `None` if no check was requested, as in a dry run or when overrides are set.
    pub at: Option<Timestamp>,
    more_after: Option<OurLicenseId>,
}

from_row!(Selected { count, at, more_after });

macro_rules! for_each_page {
    ($db:ident, $selection:ident, $file:literal, $($parameter:tt)+) => {{
        let Selection {
            id: license, account, store, reason, stale, denied_since, store_status, note, spares_overrides_past,
            last_period, dry_run
        } = $selection;
        let mut total = Selected { more_after: Some(OurLicenseId(0)), ..Selected::default() };
        while let Some(after) = total.more_after {
            let page: Selected = $db
                .one(sql!(
                    Request,
                    "licenses/selected" + $file,
                    after, limit = PAGE, license, account, store, reason, stale, denied_since, store_status, note,
                    spares_overrides_past, last_period, dry_run, $($parameter)+
                ))
                .await?;
            total = Selected { count: total.count + page.count, at: total.at.or(page.at), ..page };
        }
        Ok(total)
    }};
}

impl Db {
    pub async fn request_checks(&self, selection: &Selection<'_>, request: CheckRequest) -> Result<Selected> {
        let CheckRequest { source, background, force, activate } = request;
        for_each_page!(self, selection, "inbox/request_checks", source, background, force, activate)
    }

    /// Sets an override on each selected license, or clears the overrides if `grant` is `None`. In a dry run, the
    /// licenses are only counted.
    pub async fn set_overrides(&self, selection: &Selection<'_>, grant: Option<&Grant>) -> Result<Selected> {
        for_each_page!(
            self,
            selection,
            "licenses/set_overrides",
            length = grant.map(|grant| Interval(grant.length)),
            until_valid = selection.is_for_an_incident() && grant.is_some_and(|grant| grant.entitlements.is_none()),
            new_note = grant.map(|grant| &grant.note),
            entitlements = grant.and_then(|grant| grant.entitlements.as_ref()),
        )
    }
}

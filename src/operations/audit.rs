//! Reads and writes the audit trail in the database, and also reports actions in the journal, which is the process's
//! log.

use super::{Operations, Page, Result, line_of_text, moment, page_size};
use crate::model::{Action, AuditEntry, AuditFilter, OurLicenseId, Role, Selection};
use crate::telemetry::journal::{About, Topic};
use crate::time::words::counted;
use std::fmt::Display;

const MAX_FILTER_BYTES: usize = 255;

impl Operations {
    /// Returns one page of audit entries, newest first. An entry may name a store or a license that no longer exists.
    pub async fn list_audit(&self, filter: &AuditFilter) -> Result<Page<AuditEntry>> {
        line_of_text("actor", filter.actor.as_deref(), MAX_FILTER_BYTES)?;
        self.known_store(filter.store.as_deref()).await?;
        let (size, since) = (page_size(filter.limit)?, moment("since", filter.since.as_deref())?);
        Ok(Page::new(self.db.list_audit(filter, since, size + 1).await?, size, |entry| entry.id))
    }

    /// Writes an action to the audit trail and the journal. Use this for actions whose own SQL writes no audit entry.
    pub async fn record(&self, action: Action, store: Option<&str>, detail: Option<&str>) -> Result<()> {
        self.db.audit(action, store, detail).await?;
        self.tell(action, store, None, detail.unwrap_or_default());
        Ok(())
    }

    pub(super) fn tell_of_selection(&self, action: Action, selection: &Selection, count: i64) {
        if !selection.dry_run && count > 0 {
            let what = selection.id.map_or_else(|| counted(count, "license"), |id| format!("license {id}"));
            self.tell(action, selection.store, selection.id, what);
        }
    }

    /// Writes an action to the journal (the log). `what` must never contain an account's name or a person's note,
    /// because a customer's data must be erasable, and log entries cannot be erased. Actions by the `Backend` role are
    /// routine, so they are not logged.
    pub(super) fn tell(&self, action: Action, store: Option<&str>, license: Option<OurLicenseId>, what: impl Display) {
        if self.caller.role != Role::Backend {
            let actor = &*self.caller.name;
            let about = About { store, license, actor: Some(actor), ..About::default() };
            Topic::Action.say(about, format!("{actor}: {action} {what}").trim_end());
        }
    }
}

//! Adds and lists entries of the audit trail. Most entries are not added here, but by the same SQL statement that does
//! the audited action.

use super::{Db, Result, Rows};
use crate::model::{Action, AuditEntry, AuditFilter};
use jiff::Timestamp;

from_row!(AuditEntry { id, at, actor, action, detail, store, license, event, event_id, event_type });

impl Db {
    pub async fn audit(&self, action: Action, store: Option<&str>, detail: Option<&str>) -> Result<()> {
        self.run(sql!(Request, "audit/add", action, store, detail)).await
    }

    pub async fn list_audit(
        &self,
        filter: &AuditFilter,
        since: Option<Timestamp>,
        limit: i64,
    ) -> Result<Rows<AuditEntry>> {
        let AuditFilter { actor, store, action, license, after, .. } = filter;
        self.page(sql!(Request, "audit/list", since, actor, store, action, license, after, limit)).await
    }
}

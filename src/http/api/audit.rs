use super::JsonReply;
use super::input::Query;
use crate::model::{AuditEntry, AuditFilter};
use crate::operations::{Operations, Page};
use actix_web::web;

/// List what was done and by whom, newest first
#[utoipa::path(get, path = "/v1/audit", operation_id = "list_audit", params(AuditFilter), responses(
    (status = 200, description = "One page of the audit trail", body = Page<AuditEntry>),
))]
pub async fn list(operations: Operations, Query(filter): Query<AuditFilter>) -> JsonReply<Page<AuditEntry>> {
    Ok(web::Json(operations.list_audit(&filter).await?))
}

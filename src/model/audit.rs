//! Defines an entry of the audit trail, which records who did what, and the filter for listing entries.

use super::{Action, OurEventId, OurLicenseId};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

#[derive(Serialize, ToSchema)]
pub struct AuditEntry {
    pub id: i64,
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    /// Who acted: the name of the token that was used, or the user who ran a command. Null if the daemon acted by
    /// itself.
    pub actor: Option<String>,
    pub action: Action,
    pub detail: Option<String>,
    pub store: Option<String>,
    pub license: Option<OurLicenseId>,
    pub event: Option<OurEventId>,
    #[schema(value_type = Option<String>, format = "uuid")]
    pub event_id: Option<Uuid>,
    pub event_type: Option<String>,
}

#[derive(Default, Deserialize, IntoParams, clap::Args)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct AuditFilter {
    /// Only entries from this time on: an age like 2h, a date, or an RFC 3339 time
    #[arg(long)]
    pub since: Option<String>,
    /// Only what this token or user did
    #[arg(long)]
    pub actor: Option<String>,
    /// Only this store's entries
    #[arg(long)]
    pub store: Option<String>,
    /// Only entries of this kind
    #[arg(long)]
    pub action: Option<Action>,
    /// Only entries about this license, by entitled's own id, even if the license has been removed
    #[arg(long, value_name = "ID")]
    pub license: Option<OurLicenseId>,
    /// The cursor that the previous page gave
    #[arg(long, value_name = "CURSOR")]
    #[param(value_type = Option<String>, pattern = "^[0-9]{1,18}$")]
    pub after: Option<i64>,
    /// How many entries to return, from 1 to 1000 [default: 100]
    #[arg(long)]
    #[param(minimum = 1, maximum = 1000)]
    pub limit: Option<i64>,
}

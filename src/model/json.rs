//! Defines `StoredJson`, which holds JSON from the database, such as entitlements or a webhook's payload. The JSON is
//! kept as the text that Postgres returns, and is sent to clients without being parsed. A parsed `serde_json::Value`
//! would take many times the memory, and could not hold every number that `jsonb` can.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use std::{fmt, sync::Arc};

#[derive(Clone, Deserialize, Serialize, utoipa::ToSchema)]
#[schema(value_type = Value)]
pub struct StoredJson(Arc<RawValue>);

impl fmt::Display for StoredJson {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.0.get())
    }
}

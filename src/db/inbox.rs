//! Stores webhook deliveries in the inbox.

use super::statement::{column, field};
use super::{Db, Result};
use crate::woonoow::webhook::{Target, Webhook};
use tokio_postgres::Row;
use uuid::Uuid;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stored {
    New,
    Duplicate,
    /// The event is new, but was stored under a substitute id because a different event already has its id.
    IdReused,
}

struct Candidate<'a> {
    /// The webhook's position in the caller's batch.
    index: usize,
    store: &'a str,
    webhook: &'a Webhook,
    id: Uuid,
}

/// Builds a statement from the SQL file `$file` that inserts a batch of webhooks. `store_events` runs two such
/// statements, and this macro binds the parameters that both have.
macro_rules! insert {
    ($mode:ident, $file:literal, $batch:ident $(, $name:ident = $value:expr)?) => {
        sql!(
            $mode,
            $file,
            stores = column(&$batch, |c| c.store),
            event_ids = column(&$batch, |c| c.id),
            event_types = column(&$batch, |c| c.webhook.event_type.as_str()),
            payloads = column(&$batch, |c| c.webhook.payload.as_str()),
            target_kinds = column(&$batch, |c| c.webhook.target.map(Target::kind)),
            target_ids = column(&$batch, |c| c.webhook.target.map(Target::id)),
            $($name = $value)?
        )
    };
}

impl Db {
    /// Stores the events, and returns what became of each event. The function returns only after all the events are on
    /// disk.
    pub async fn store_events(&self, events: &[(&str, &Webhook)]) -> Result<Vec<Stored>> {
        let mut stored = vec![Stored::Duplicate; events.len()];
        let all = events.iter().enumerate();
        let mut batch =
            Vec::from_iter(all.map(|(index, &(store, webhook))| Candidate { index, store, webhook, id: webhook.id }));
        sort(&mut batch);
        for index in inserted(&batch, &self.rows(insert!(Alone, "inbox/insert", batch)).await?)? {
            stored[index] = Stored::New;
        }

        batch.retain(|candidate| stored[candidate.index] != Stored::New);
        if !batch.is_empty() {
            batch.iter_mut().for_each(|candidate| candidate.id = candidate.webhook.substitute_id());
            sort(&mut batch);
            let sent_ids = column(&batch, |candidate| candidate.webhook.id);
            let rows = self.rows(insert!(Durable, "inbox/insert_if_id_reused", batch, sent_ids = sent_ids)).await?;
            for index in inserted(&batch, &rows)? {
                stored[index] = Stored::IdReused;
            }
        }
        Ok(stored)
    }
}

fn sort(batch: &mut [Candidate]) {
    batch.sort_by_key(|candidate| (candidate.store, candidate.id, candidate.index));
}

/// Returns the `index` of each candidate that `rows` reports as inserted. If several candidates have the same store and
/// id, only the first of them counts as inserted. `batch` must be sorted by store and id.
fn inserted(batch: &[Candidate], rows: &[Row]) -> Result<Vec<usize>> {
    let indexes = rows.iter().map(|row| {
        let key: (&str, Uuid) = (field(row, "store")?, field(row, "event_id")?);
        Ok(batch.get(batch.partition_point(|c| (c.store, c.id) < key)).map(|candidate| candidate.index))
    });
    indexes.filter_map(Result::transpose).collect()
}

//! Deliveries going into the inbox.

use super::statement::{Parameter, Statement, column, field};
use super::{Db, Result};
use crate::woonoow::event::{Event, Target};
use uuid::Uuid;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stored {
    New,
    Duplicate,
    /// New, but under a substitute id: a different event holds its own.
    IdReused,
}

struct Candidate<'a> {
    /// Its place in the caller's batch.
    index: usize,
    store: &'a str,
    event: &'a Event,
    id: Uuid,
}

impl Db {
    /// Returns, once every event is on disk, what became of each.
    pub async fn store_events(&self, events: &[(&str, &Event)]) -> Result<Vec<Stored>> {
        let mut stored = vec![Stored::Duplicate; events.len()];
        let all =
            events.iter().enumerate().map(|(index, &(store, event))| Candidate { index, store, event, id: event.id });
        let mut candidates: Vec<_> = all.collect();

        for index in self.insert(sql!(Bare, "insert_events"), &mut candidates, None).await? {
            stored[index] = Stored::New;
        }
        candidates.retain(|candidate| stored[candidate.index] != Stored::New);
        if !candidates.is_empty() {
            let statement = sql!(Durable, "insert_events_if_id_reused");
            for index in self.insert(statement, &mut candidates, Some(Event::substitute_id)).await? {
                stored[index] = Stored::IdReused;
            }
        }
        Ok(stored)
    }

    /// Returns the indexes of the candidates that made a row. Of several with one id, the first did.
    async fn insert(
        &self,
        statement: Statement,
        batch: &mut [Candidate<'_>],
        substitute: Option<fn(&Event) -> Uuid>,
    ) -> Result<Vec<usize>> {
        if let Some(substitute) = substitute {
            batch.iter_mut().for_each(|candidate| candidate.id = substitute(candidate.event));
        }
        batch.sort_by_key(|candidate| (candidate.store, candidate.id, candidate.index));
        let batch = &*batch;
        let parameters: [&dyn Parameter; 7] = [
            &column(batch, |c| c.store),
            &column(batch, |c| c.id),
            &column(batch, |c| c.event.event_type.as_str()),
            &column(batch, |c| c.event.payload.as_str()),
            &column(batch, |c| c.event.target.map(Target::kind)),
            &column(batch, |c| c.event.target.map(Target::id)),
            &substitute.map(|_| column(batch, |c| c.event.id)),
        ];
        let inserted = self.rows(statement, &parameters).await?;
        let indexes = inserted.iter().map(|row| {
            let key: (&str, Uuid) = (field(row, "store")?, field(row, "event_id")?);
            Ok(batch.get(batch.partition_point(|c| (c.store, c.id) < key)).map(|candidate| candidate.index))
        });
        indexes.filter_map(Result::transpose).collect()
    }
}

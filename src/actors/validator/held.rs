//! Tracks the inbox rows whose leases a validator holds, and how many more rows the validator can take.
//!
//! A validator's capacity is counted in "places", and a row normally takes one place. Urgent (not background) rows
//! about the same license or subscription wait for the same check, so they share one place. A flood of webhooks about
//! one license therefore cannot fill the validator, even if the calls about that license hang.

use crate::checking::row::{Lease, LeasedRow, Room, RowTarget};
use crate::model::{OurEventId, TargetKind};
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use uuid::Uuid;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum HeldPlace {
    Urgent(RowTarget),
    /// A background row, or a webhook that names no license or subscription, shares its place with no other row.
    Single {
        event: OurEventId,
        background: bool,
    },
}

#[derive(Default)]
pub struct HeldRows {
    /// The key is the row's id and its lease token. The id alone is not enough, because a row whose lease ran out can
    /// be claimed again while its first task is still running.
    rows: HashMap<(OurEventId, Uuid), (Lease, HeldPlace)>,
    rows_in_place: HashMap<HeldPlace, usize>,
}

impl HeldRows {
    /// Adds a row. Returns true if the row takes a new place, and false if it shares the place of a row that is already
    /// held.
    pub fn insert(&mut self, row: &LeasedRow) -> bool {
        let Lease { event, token, background, .. } = row.lease;
        let place =
            row.target.filter(|_| !background).map_or(HeldPlace::Single { event, background }, HeldPlace::Urgent);
        self.rows.insert((event, token), (row.lease, place));
        let rows = self.rows_in_place.entry(place).or_default();
        *rows += 1;
        *rows == 1
    }

    pub fn remove(&mut self, lease: &Lease) {
        if let Some((_, place)) = self.rows.remove(&(lease.event, lease.token))
            && let Entry::Occupied(mut rows) = self.rows_in_place.entry(place)
        {
            *rows.get_mut() -= 1;
            if *rows.get() == 0 {
                rows.remove();
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn leases(&self) -> Vec<Lease> {
        self.rows.values().map(|(lease, _)| *lease).collect()
    }

    /// Returns how many places are still free, given the total number of `urgent` and `background` places.
    pub fn room(&self, urgent: usize, background: usize) -> Room {
        let mut room = Room { urgent, background, busy: Vec::new() };
        for (&place, &rows) in &self.rows_in_place {
            let left = match place {
                HeldPlace::Single { background: true, .. } => &mut room.background,
                _ => &mut room.urgent,
            };
            *left = left.saturating_sub(1);
            // The next claim takes no rows about the targets in `busy`. A subscription is listed as soon as one row
            // about it is held, but a license only once two rows are held. Otherwise `busy`, which is sent to Postgres
            // with every claim, would list every license that is being checked.
            if let HeldPlace::Urgent(target) = place
                && (rows > 1 || target.kind == TargetKind::Subscription)
            {
                room.busy.push(target);
            }
        }
        room
    }
}

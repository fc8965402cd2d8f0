//! Tracks the rows whose leases a validator holds, and how much room is left for more rows.
//!
//! Room is counted in places. Urgent rows about one license or subscription wait for the same check, so together they
//! take one place. A flood of webhooks about a license whose calls hang therefore cannot use up the room.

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
    /// A row whose lease ran out can be claimed again while its first task still runs, so the token is part of the key.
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
            // A license counts as busy only from its second row on. Otherwise `busy`, which is sent with every claim,
            // would list every license that is being checked.
            if let HeldPlace::Urgent(target) = place
                && (rows > 1 || target.kind == TargetKind::Subscription)
            {
                room.busy.push(target);
            }
        }
        room
    }
}

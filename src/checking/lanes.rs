//! Who goes first, and the share that keeps everyone else moving.

use super::Rules;
use crate::model::{Lane, Word};
use std::ops::{Index, IndexMut};
use std::time::Duration;

/// One claim in this many starts with a lane that has waited too long.
const CLAIMS_A_FAVOUR: usize = 4;
/// While both wait, one call in this many is for the background.
pub const CALLS_A_BACKGROUND_CALL: usize = 5;
const MAX_ROWS_A_GROUP: usize = 512;
/// Rows that only wait for another row's check take no place in a queue, so they have a limit of their own.
const SPARE_ROWS: usize = 256;

/// Each group of lanes has its own room, so that neither can crowd out the other.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Group {
    Urgent,
    Background,
}

#[derive(Clone, Debug, Default)]
pub struct ByGroup<T>([T; 2]);

/// What to claim.
#[derive(Clone, Debug, Default)]
pub struct Room {
    pub rows: ByGroup<usize>,
    /// In the order in which to take from them.
    pub lanes: ByGroup<Vec<Lane>>,
    pub licenses_a_turn: usize,
}

#[derive(Default)]
pub struct Rota {
    claims: ByGroup<usize>,
}

impl Group {
    pub const BOTH: [Self; 2] = [Self::Urgent, Self::Background];

    pub fn of(lane: Lane) -> Self {
        if lane.is_urgent() { Self::Urgent } else { Self::Background }
    }
}

impl<T> ByGroup<T> {
    pub fn from_fn(value: impl FnMut(Group) -> T) -> Self {
        Self(Group::BOTH.map(value))
    }
}

impl<T> Index<Group> for ByGroup<T> {
    type Output = T;

    fn index(&self, group: Group) -> &T {
        &self.0[group as usize]
    }
}

impl<T> IndexMut<Group> for ByGroup<T> {
    fn index_mut(&mut self, group: Group) -> &mut T {
        &mut self.0[group as usize]
    }
}

impl Room {
    pub fn is_none(&self) -> bool {
        self.rows.0 == [0, 0]
    }
}

/// About a quarter of a second's work, so that what is claimed is soon called.
pub fn queue_length(rules: &Rules) -> usize {
    ((rules.calls_per_second / 4.0) as usize).clamp(2 * rules.concurrency, 16 * rules.concurrency).min(MAX_ROWS_A_GROUP)
}

pub fn licenses_a_turn(rules: &Rules) -> usize {
    (queue_length(rules) / 2).clamp(4, 64)
}

/// A group takes more once its queue is half empty, which keeps claims large when the store is fast.
pub fn free_rows(rules: &Rules, queued_checks: usize, held_rows: usize) -> usize {
    let length = queue_length(rules);
    if queued_checks > length / 2 || held_rows > 4 * length + SPARE_ROWS { 0 } else { length - queued_checks }
}

impl Rota {
    /// `waits` says for how long each lane's oldest row has been due.
    pub fn room(&mut self, rules: &Rules, rows: ByGroup<usize>, waits: &[(Lane, Duration)]) -> Room {
        let patience = rules.spell().min(rules.sweep_interval);
        let neglected = |lane: &Lane| waits.iter().any(|(waiting, wait)| waiting == lane && *wait > patience);
        let lanes = ByGroup::from_fn(|group| {
            let mut lanes = Vec::from_iter(Lane::ALL.iter().copied().filter(|&lane| Group::of(lane) == group));
            self.claims[group] += usize::from(rows[group] > 0);
            let claims = self.claims[group];
            let places = Vec::from_iter((1..lanes.len()).filter(|&place| neglected(&lanes[place])));
            if claims.is_multiple_of(CLAIMS_A_FAVOUR) && !places.is_empty() {
                lanes[..=places[claims / CLAIMS_A_FAVOUR % places.len()]].rotate_right(1);
            }
            lanes
        });
        Room { rows, lanes, licenses_a_turn: licenses_a_turn(rules) }
    }
}

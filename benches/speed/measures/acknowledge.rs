//! Durable acknowledgements with the store paused. Every round starts on empty tables.

use crate::rig::deliveries::Deliveries;
use crate::rig::fill::{INBOX, pgbench_insert};
use crate::rig::load::{CONNECTIONS, Load, pgbench};
use crate::rig::peer::{JOBS, Peer};
use crate::support::instance::Instance;
use crate::{plan::Plan, report::Row, rig::Rig};

const LICENSES: u64 = 100_000;
const BATCH_ROWS: u64 = 64;
/// Enough to keep the cores and the disk busy; more would only contend.
const BATCH_CLIENTS: u64 = 4;

struct Contest {
    daemon: Instance,
    peer: Peer,
    rig: Rig,
    deliveries: Deliveries,
    seconds: u64,
}

pub fn kept_alive(plan: Plan) -> Vec<Row> {
    let mut contest = Contest::new(plan, "keep-alive");
    let labels = ["entitled/s", "p99 ms", "peer/s", "p99 ms", "single rows/s", "batched rows/s"];
    let [rate, p99, peer, peer_p99, single, batched] = plan.medians(labels, || {
        let (ours, peer) = (contest.daemon(), contest.peer());
        let (single, batched) = (contest.postgres(1, CONNECTIONS), contest.postgres(BATCH_ROWS, BATCH_CLIENTS));
        [ours.rate(), ours.p99_ms, peer.rate(), peer.p99_ms, single, batched]
    });
    let row = || Row::new("Webhooks stored and acknowledged, over 64 connections", rate, "/s");
    vec![
        row().beside("peer", peer),
        row().beside("Postgres alone, one row per commit", single),
        row().beside("Postgres alone, 64 rows per commit", batched),
        Row::new("Time to acknowledge a webhook, 99th percentile", p99, "ms").beside("peer", peer_p99),
    ]
}

pub fn new_connections(plan: Plan) -> Vec<Row> {
    let mut contest = Contest::new(plan, "close");
    let [rate, peer] = plan.medians(["entitled/s", "peer/s"], || [contest.daemon().rate(), contest.peer().rate()]);
    vec![Row::new("Webhooks stored and acknowledged, each over a new connection", rate, "/s").beside("peer", peer)]
}

impl Contest {
    fn new(plan: Plan, connection: &'static str) -> Self {
        let rig = Rig::new();
        rig.world.cli("store pause shop");
        let (peer, deliveries) = (Peer::start(&rig), Deliveries::new(connection, LICENSES));
        let mut contest = Self { daemon: rig.world.serve(), peer, rig, deliveries, seconds: plan.seconds() };
        // Unmeasured: Node compiles its hot path, and Postgres first touches its memory and log files.
        contest.peer();
        contest.daemon();
        contest
    }

    fn reset(&self) {
        self.rig.world.sql(&format!("TRUNCATE {INBOX}, {JOBS}; CHECKPOINT"));
    }

    fn daemon(&mut self) -> Load {
        self.reset();
        let load = self.deliveries.send(&self.rig, &self.daemon.webhooks, INBOX, self.seconds);
        assert!(self.daemon.metrics().contains("outcome=\"duplicate\"} 0\n"), "an event was sent twice");
        load
    }

    fn peer(&mut self) -> Load {
        self.reset();
        self.deliveries.send(&self.rig, &self.peer.address, JOBS, self.seconds)
    }

    fn postgres(&self, rows: u64, clients: u64) -> f64 {
        self.reset();
        let commits = pgbench(&self.rig, &pgbench_insert(rows, LICENSES), "prepared", clients, self.seconds);
        assert!(self.rig.count(INBOX) >= commits.count * rows, "pgbench's rows are missing");
        commits.rate * rows as f64
    }
}

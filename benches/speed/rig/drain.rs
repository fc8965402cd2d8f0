//! Times a queue of one renewal a license, from resuming to the last one done.

use super::fill::INBOX;
use super::peer::{JOBS, Peer};
use super::{Rig, tell_shop};
use crate::support::PATIENCE;
use crate::support::instance::Instance;
use std::thread::sleep;
use std::time::{Duration, Instant};

/// Rare, to leave the cores to the contestant. The end is read from the rows, so it costs no accuracy.
const POLL: Duration = Duration::from_millis(250);

pub struct Drained {
    pub rate: f64,
    /// Where the write-ahead log stood before.
    wal_start: String,
}

impl Rig {
    /// Revalidates `count` among the `licenses` of `shop`.
    pub fn drain(&self, daemon: &Instance, count: u64, licenses: u64) -> Drained {
        tell_shop(daemon, "pause");
        self.fill_pending("shop", count, licenses);
        self.await_webhooks_recorded();
        self.world.sql(&format!("ANALYZE {INBOX}; CHECKPOINT"));
        let open = |status| format!("SELECT FROM {INBOX} WHERE status = '{status}' AND trusted_store_id = 'shop'");
        let open = format!("{} UNION ALL {}", open("pending"), open("processing"));
        let ended = format!("SELECT max(processed_at) FROM {INBOX} WHERE status = 'done' AND NOT background");
        let wal_start = self.world.sql("SELECT pg_current_wal_flush_lsn()");
        Drained { wal_start, rate: self.time(count, "entitled.access", &open, &ended, || tell_shop(daemon, "resume")) }
    }

    /// The bytes logged since a drain began, and how many of them are the page images that follow a checkpoint.
    pub fn wal_of(&self, Drained { wal_start, .. }: &Drained) -> (f64, f64) {
        self.world.sql("CREATE EXTENSION IF NOT EXISTS pg_walinspect");
        let end = self.world.sql("SELECT pg_current_wal_flush_lsn()");
        (
            self.number(&format!("SELECT '{end}'::pg_lsn - '{wal_start}'")),
            self.number(&format!("SELECT sum(fpi_size) FROM pg_get_wal_stats('{wal_start}', '{end}')")),
        )
    }

    /// The peer deletes a finished job, so its clock stops a little early, at the last verdict.
    pub fn drain_peer(&self, peer: &mut Peer, count: u64, concurrency: u32) -> f64 {
        self.fill_peer(count);
        self.tidy();
        let (open, ended) = (format!("SELECT FROM {JOBS}"), "SELECT max(verified_at) FROM peer_licenses");
        let rate = self.time(count, "peer_licenses", &open, ended, || peer.tell(&format!("resume {concurrency}")));
        peer.tell("pause");
        rate
    }

    fn time(&self, count: u64, cache: &str, open: &str, ended: &str, resume: impl FnOnce()) -> f64 {
        let mut began = String::new();
        let calls = self.nginx.calls_during(|| {
            began = format!("'{}'::timestamptz", self.world.sql("SELECT clock_timestamp()"));
            resume();
            let deadline = Instant::now() + 3 * PATIENCE;
            while self.world.sql(&format!("SET LOCAL enable_seqscan = off; SELECT EXISTS ({open})")) == "t" {
                assert!(Instant::now() < deadline, "the queue never emptied");
                sleep(POLL);
            }
        });
        assert_eq!(self.count(&format!("{cache} WHERE valid AND verified_at > {began}")), count, "verdicts stored");
        // A dead store beside it may be probed meanwhile.
        assert!((count..=count + 2).contains(&calls), "{calls} calls for {count} licenses");
        count as f64 / self.number(&format!("SELECT extract(epoch FROM ({ended}) - {began})"))
    }
}

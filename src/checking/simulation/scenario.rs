//! What a seed stands for.

use crate::checking::{Rules, backoff::Backoff};
use std::ops::Range;
use std::time::Duration;

#[derive(Debug)]
pub struct Scenario {
    pub seed: u64,
    pub rules: Rules,
    pub burst: f64,
    pub instances: usize,
    pub latency: Duration,
    pub licenses: usize,
    /// How many licenses share each subscription.
    pub seats: usize,
    /// Licenses by index: those with no store ids, and those whose answer can never be read.
    pub without_ids: Range<usize>,
    pub broken: Range<usize>,
    /// Webhooks come all the time, at this multiple of what the store can bear.
    pub load: f64,
    pub outages: Vec<Range<Duration>>,
    pub pauses: Vec<Range<Duration>>,
    pub length: Duration,
}

pub const DATABASE_LATENCY: Duration = Duration::from_millis(1);
const ROUNDS: u32 = 60;

impl Scenario {
    pub fn draw(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let calls_per_second = pick(&mut random, [0.5, 5.0, 20.0, 100.0]);
        let (licenses, seats) = (random.usize(20..60), pick(&mut random, [1, 4, 16, 30]));
        let concurrency = pick(&mut random, [1, 4, 16]);
        let latency = Duration::from_secs_f64(pick(&mut random, [0.1, 1.0, 6.0]) / calls_per_second);
        let round = round(calls_per_second, concurrency, latency, licenses);
        let length = round * ROUNDS;
        let mut spells = |most| {
            Vec::from_iter((0..random.usize(0..=most)).map(|_| {
                let start = length.mul_f64(random.f64() / 2.0);
                start..start + round.mul_f64(4.0 * random.f64())
            }))
        };
        let (outages, pauses) = (spells(2), spells(1));
        Self {
            seed,
            rules: Rules {
                calls_per_second,
                concurrency,
                backoff_base: round / pick(&mut random, [10, 40]),
                settle: round / pick(&mut random, [5, 20]),
                // The shortest is more than the store can bear.
                sweep_interval: round.mul_f64(pick(&mut random, [0.8, 8.0, 30.0])),
            },
            burst: pick(&mut random, [1.0, 10.0, 50.0]),
            instances: random.usize(1..=3),
            latency,
            licenses,
            seats,
            without_ids: licenses - pick(&mut random, [0, 2, 4]) * licenses / 10..licenses,
            broken: 0..pick(&mut random, [0, 1, seats.min(licenses / 2)]),
            load: pick(&mut random, [0.05, 0.5, 2.0]),
            outages,
            pauses,
            length,
        }
    }

    /// How long one call for each license takes.
    pub fn round(&self) -> Duration {
        round(self.rules.calls_per_second, self.rules.concurrency, self.latency, self.licenses)
    }

    pub fn backoff(&self) -> Backoff {
        Backoff { max_attempts: 3, base: self.rules.backoff_base, sweep_interval: self.rules.sweep_interval }
    }

    pub fn poll_interval(&self) -> Duration {
        self.rules.backoff_base.min(self.rules.settle) / 3
    }
}

fn pick<T: Copy, const N: usize>(random: &mut fastrand::Rng, choices: [T; N]) -> T {
    choices[random.usize(..N)]
}

fn round(calls_per_second: f64, concurrency: usize, latency: Duration, licenses: usize) -> Duration {
    let a_call = Duration::from_secs_f64(1.0 / calls_per_second).max(latency / concurrency as u32);
    (a_call + 4 * DATABASE_LATENCY) * licenses as u32
}

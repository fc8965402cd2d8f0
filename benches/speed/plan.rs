//! How long and how large, and the median of the rounds.

use crate::report::number;

#[derive(Clone, Copy)]
pub struct Plan {
    pub smoke: bool,
}

impl Plan {
    pub fn round_count(self) -> u64 {
        if self.smoke { 1 } else { 3 }
    }

    pub fn seconds(self) -> u64 {
        if self.smoke { 1 } else { 5 }
    }

    pub fn size(self, full: u64) -> u64 {
        if self.smoke { (full / 500).max(10) } else { full }
    }

    /// Prints each round's figures under these labels, and returns the median of each.
    pub fn medians<const N: usize>(self, labels: [&str; N], mut round: impl FnMut() -> [f64; N]) -> [f64; N] {
        let rounds = Vec::from_iter((1..=self.round_count()).map(|count| {
            let figures = round();
            let cells = labels.iter().zip(figures).map(|(label, figure)| format!("{label} {}", number(figure)));
            println!("  round {count}: {}", Vec::from_iter(cells).join("; "));
            figures
        }));
        std::array::from_fn(|place| median(rounds.iter().map(|figures| figures[place])))
    }
}

pub fn median(figures: impl IntoIterator<Item = f64>) -> f64 {
    let mut figures = Vec::from_iter(figures);
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

/// The median of a few tries.
pub fn milliseconds(work: impl Fn()) -> f64 {
    median((0..3).map(|_| {
        let began = std::time::Instant::now();
        work();
        began.elapsed().as_secs_f64() * 1e3
    }))
}

//! Draws a bar chart of the last 24 hours. The bars' positions and sizes are percentages, so the chart can stretch to
//! any width without scaling its text.

use super::wording::many;
use crate::db::activity::Hour;
use askama::{Template, filters::HtmlSafe};

const HOURS_PER_LABEL: usize = 6;

#[derive(Template)]
#[template(path = "plot.html")]
pub struct Plot {
    title: &'static str,
    columns: Vec<HourColumn>,
    top: i64,
    /// One entry for each series of bars: its CSS class, and its total as text, such as "1,200 webhooks".
    legend: Vec<(&'static str, String)>,
}

/// A series of bars: the noun for what is counted, the CSS class, and the function that gives an hour's count.
type Series = (&'static str, &'static str, fn(&Hour) -> i64);

struct HourColumn {
    hour: jiff::Timestamp,
    labelled: bool,
    centre: f64,
    bars: Vec<Bar>,
}

struct Bar {
    class: &'static str,
    words: String,
    left: f64,
    width: f64,
    height: f64,
}

impl HtmlSafe for Plot {}

impl HourColumn {
    /// Returns the column's label, which is its hour in UTC. In the browser, `times.js` rewrites the label in the
    /// reader's time zone.
    fn hour_in_utc(&self) -> String {
        self.hour.strftime("%H:%M UTC").to_string()
    }

    fn counts(&self) -> String {
        self.bars.iter().flat_map(|bar| [", ", &bar.words]).collect()
    }
}

impl Plot {
    pub fn new(title: &'static str, hours: &[Hour], series: &[Series]) -> Self {
        let top = axis_top(series.iter().flat_map(|(.., count)| hours.iter().map(count)).max().unwrap_or(0));
        let slot = 100.0 / hours.len() as f64;
        let width = 0.7 * slot / series.len() as f64;
        let column = |(index, hour): (usize, &Hour)| {
            let centre = (index as f64 + 0.5) * slot;
            let bars = series.iter().enumerate().map(|(place, &(noun, class, count))| {
                let count = count(hour);
                // Unless its count is zero, a bar gets at least 1% of the chart's height, so that a count of 1 is still
                // visible beside much taller bars.
                let height = if count == 0 { 0.0 } else { (count as f64 * 100.0 / top as f64).max(1.0) };
                Bar {
                    class,
                    words: many(count, noun),
                    left: centre - 0.35 * slot + place as f64 * width,
                    width,
                    height,
                }
            });
            let labelled = (hours.len() - 1 - index).is_multiple_of(HOURS_PER_LABEL);
            HourColumn { hour: hour.hour, labelled, centre, bars: bars.collect() }
        };
        let legend = series.iter().map(|&(noun, class, count)| (class, many(hours.iter().map(count).sum(), noun)));
        Self { title, columns: hours.iter().enumerate().map(column).collect(), top, legend: legend.collect() }
    }

    fn ticks(&self) -> [(u8, String); 3] {
        let short = |count: i64| match count {
            1_000_000.. => format!("{}M", count as f64 / 1e6),
            1000.. => format!("{}k", count as f64 / 1e3),
            _ => count.to_string(),
        };
        [(0, short(self.top)), (50, short(self.top / 2)), (100, short(0))]
    }
}

/// Returns the value at the top of the vertical axis: a round number that is at least `tallest`. The value is even, so
/// that the tick halfway up the axis is a whole number.
fn axis_top(tallest: i64) -> i64 {
    let step = 2 * 10_u64.pow((tallest / 2).max(1).ilog10());
    tallest.max(1).unsigned_abs().next_multiple_of(step).try_into().unwrap_or(i64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_axis_is_round_and_holds_the_tallest_bar() {
        assert_eq!([0, 1, 2, 7, 19, 21, 199, 4321].map(axis_top), [2, 2, 2, 8, 20, 40, 200, 6000]);
    }
}

//! Formats timestamps for the dashboard's pages. The server writes dates and times of day in UTC, and in the browser
//! `assets/times.js` rewrites them in the reader's time zone.

use crate::time::words::{counted, time};
use askama::{Template, filters::HtmlSafe};
use jiff::Timestamp;

#[derive(Template)]
#[template(
    ext = "html",
    source = r#"<time datetime="{{ at }}" title="{{ self.exact() }}" data-style="{{ style }}">{{ words }}</time>"#
)]
pub struct Time {
    at: Timestamp,
    /// Tells `times.js` how to rewrite this time in the reader's time zone: as a `date` or as a `clock` time. The third
    /// style, `relative` ("3 minutes ago"), is the same in every zone, so the script leaves that text as it is.
    style: &'static str,
    words: String,
}

/// A sentence that is rendered as HTML. Each timestamp in the sentence becomes a `Time`, and the other text is escaped.
#[derive(Template)]
#[template(
    ext = "html",
    source = "{% for (text, time) in pieces %}{{ text }}{% if let Some(time) = time %}{{ time }}{% endif %}{% endfor %}"
)]
pub struct Prose {
    pieces: Vec<(String, Option<Time>)>,
}

impl HtmlSafe for Time {}
impl HtmlSafe for Prose {}

pub trait Moment {
    /// Writes the date and the time, as in `7 Jan 2027, 02:54 UTC`.
    fn date(&self) -> Time;
    /// Writes the time of day, as in `02:54:46 UTC`.
    fn clock(&self) -> Time;
    /// Writes how far this time is from now, as in `3 minutes ago` or `in 2 days`.
    fn relative(&self) -> Time;
}

pub trait AsProse {
    fn prose(&self) -> Prose;
}

impl Time {
    fn exact(&self) -> String {
        time(self.at)
    }
}

impl Moment for Timestamp {
    fn date(&self) -> Time {
        Time { at: *self, style: "date", words: self.strftime("%-d %b %Y, %H:%M UTC").to_string() }
    }

    fn clock(&self) -> Time {
        Time { at: *self, style: "clock", words: self.strftime("%T UTC").to_string() }
    }

    fn relative(&self) -> Time {
        Time { at: *self, style: "relative", words: distance(Self::now().duration_until(*self).as_secs()) }
    }
}

impl AsProse for str {
    fn prose(&self) -> Prose {
        let (mut pieces, mut rest) = (Vec::new(), self);
        while let Some((start, (at, length))) =
            rest.char_indices().find_map(|(start, _)| Some((start, leading_time(&rest[start..])?)))
        {
            pieces.push((rest[..start].to_owned(), Some(at.date())));
            rest = &rest[start + length..];
        }
        pieces.push((rest.to_owned(), None));
        Prose { pieces }
    }
}

/// If `text` begins with a time in the format of `words::time` or of Postgres, returns that time and its length in
/// bytes.
fn leading_time(text: &str) -> Option<(Timestamp, usize)> {
    const LENGTHS: [usize; 3] =
        ["2027-01-07 02:54:46+05:30".len(), "2027-01-07 02:54:46+00".len(), "2027-01-07 02:54:46Z".len()];
    text.as_bytes().get(4).filter(|&&byte| byte == b'-')?;
    LENGTHS.into_iter().find_map(|length| Some((text.get(..length)?.parse().ok()?, length)))
}

/// Turns an offset from now into words such as "in 2 days", rounded to whole minutes, hours or days. `seconds` is
/// negative for the past. An offset under 45 seconds becomes "just now" or "in a moment".
fn distance(seconds: i64) -> String {
    let (unit, name) = match seconds.abs() {
        ..45 => return if seconds > 0 { "in a moment" } else { "just now" }.to_owned(),
        45..3570 => (60, "minute"),
        3570..129_600 => (3600, "hour"),
        _ => (86_400, "day"),
    };
    let length = counted((seconds.abs() + unit / 2) / unit, name);
    if seconds > 0 { format!("in {length}") } else { format!("{length} ago") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_distance_is_in_one_whole_unit() {
        assert_eq!(
            [0, -50, -3590, 604_790].map(distance),
            ["just now", "1 minute ago", "1 hour ago", "in 7 days"].map(String::from)
        );
    }

    #[test]
    fn prose_marks_its_times_and_escapes_the_rest() {
        let shown = "é until 2027-01-07 03:54:46+01: <b> and 2027-01-08 02:54:46Z.".prose().to_string();
        assert!(shown.contains(">7 Jan 2027, 02:54 UTC</time>: &#60;b&#62; and <time"), "{shown}");
        assert!(shown.ends_with(">8 Jan 2027, 02:54 UTC</time>."), "{shown}");
    }
}

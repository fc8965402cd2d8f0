//! One file a measure. Each sets up its own installation, so that any can run alone.

mod acknowledge;
mod day;
mod history;
mod idle;
mod import;
mod isolation;
mod latency;
mod lists;
mod memory;
mod old_transaction;
mod pages;
mod read;
mod revalidate;
mod scale;
mod statistics;
mod throttle;

use crate::{plan::Plan, report::Row};

type Measure = fn(Plan) -> Vec<Row>;

pub const ALL: [(&str, Measure); 18] = [
    ("acknowledge", acknowledge::kept_alive),
    ("connect", acknowledge::new_connections),
    ("revalidate", revalidate::measure),
    ("latency", latency::measure),
    ("read", read::measure),
    ("pages", pages::measure),
    ("pressure", read::under_pressure),
    ("statistics", statistics::measure),
    ("lists", lists::measure),
    ("history", history::measure),
    ("isolation", isolation::measure),
    ("scale", scale::measure),
    ("old-transaction", old_transaction::measure),
    ("memory", memory::measure),
    ("idle", idle::measure),
    ("import", import::measure),
    ("day", day::measure),
    ("throttle", throttle::measure),
];

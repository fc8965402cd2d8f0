//! One file a measure. Each sets up its own installation, so that any can run alone.

mod acknowledge;
mod idle;
mod import;
mod isolation;
mod latency;
mod memory;
mod old_transaction;
mod read;
mod revalidate;
mod scale;

use crate::{plan::Plan, report::Row};

type Measure = fn(Plan) -> Vec<Row>;

pub const ALL: [(&str, Measure); 11] = [
    ("acknowledge", acknowledge::kept_alive),
    ("connect", acknowledge::new_connections),
    ("revalidate", revalidate::measure),
    ("latency", latency::measure),
    ("read", read::measure),
    ("isolation", isolation::measure),
    ("scale", scale::measure),
    ("old-transaction", old_transaction::measure),
    ("memory", memory::measure),
    ("idle", idle::measure),
    ("import", import::measure),
];

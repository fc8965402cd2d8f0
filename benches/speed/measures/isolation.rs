//! A healthy store's revalidations, alone and beside a dead store with a long backlog.

use crate::report::{Row, number};
use crate::rig::{Rig, fill::INBOX, nginx::SEATS};
use crate::{plan::Plan, support::instance::Instance};

pub fn measure(plan: Plan) -> Vec<Row> {
    let (licenses, backlog) = (plan.size(30_000), plan.size(1_000_000));
    let (alone, beside) = (Rig::new(), Rig::new());
    alone.without_indexes(|| alone.fill_licenses(&["shop"], licenses, SEATS));
    beside.add_stores(["dead".to_owned()], &beside.nginx.dead_url);
    beside.without_indexes(|| {
        beside.fill_licenses(&["shop", "dead"], licenses, SEATS);
        beside.fill_pending("dead", backlog, licenses);
    });
    let serve = |rig: &Rig| -> Instance {
        rig.tidy();
        rig.world.serve()
    };
    let daemons = [serve(&alone), serve(&beside)];
    beside.world.await_sql("SELECT down_since IS NOT NULL FROM entitled.stores WHERE store = 'dead'", "t");
    beside.world.await_sql(&format!("SELECT count(*) FROM {INBOX} WHERE status = 'processing'"), "0");
    beside.await_webhooks_recorded();

    let [rate_alone, rate] = plan.medians(["alone/s", "beside/s"], || {
        [alone.drain(&daemons[0], licenses, licenses).rate, beside.drain(&daemons[1], licenses, licenses).rate]
    });
    assert_eq!(beside.count(&format!("{INBOX} WHERE trusted_store_id = 'dead' AND processed_at IS NULL")), backlog);
    let what = format!("Revalidations beside a dead store with {} waiting rows", number(backlog as f64));
    vec![Row::new(what, rate, "/s").beside("alone", rate_alone)]
}

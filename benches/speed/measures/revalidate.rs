//! Revalidations of distinct licenses that have a verdict already.

use crate::rig::{Rig, nginx::SEATS, peer::Peer};
use crate::{plan::Plan, report::Row};

const PEER_CONCURRENCIES: [u32; 4] = [16, 32, 64, 128];

pub fn measure(plan: Plan) -> Vec<Row> {
    // The peer's queue is shorter, so that its rounds last about as long as ours.
    let (licenses, peer_licenses) = (plan.size(40_000), plan.size(12_000));
    let rig = Rig::new();
    let mut peer = Peer::start(&rig);
    rig.fill_licenses(&["shop"], licenses, SEATS);
    let concurrency = best_concurrency(&rig, &mut peer, peer_licenses / 4);

    let daemon = rig.world.serve();
    let ours = |seats, changes| {
        rig.empty();
        rig.fill_licenses(&["shop"], licenses, seats);
        rig.tidy();
        let drained = rig.drain(&daemon, licenses, licenses);
        assert_eq!(rig.count("entitled.change_log"), changes, "changes announced");
        drained
    };
    // Unmeasured, as the peer's trials were.
    ours(SEATS, 0);
    let labels = ["entitled/s", "WAL bytes", "with images", "with changes/s", "peer/s"];
    let [same, wal, with_images, changed, peer] = plan.medians(labels, || {
        let same = ours(SEATS, 0);
        let ((wal, images), each) = (rig.wal_of(&same), |bytes| bytes / licenses as f64);
        let changed = ours(SEATS - 1, licenses);
        [same.rate, each(wal - images), each(wal), changed.rate, rig.drain_peer(&mut peer, peer_licenses, concurrency)]
    });
    vec![
        Row::new("Checks after a webhook, if the license has not changed", same, "/s").beside("peer", peer),
        Row::new("Checks after a webhook, if every license has changed", changed, "/s").beside("peer", peer),
        Row::new("WAL to check one renewal", wal, "bytes"),
        Row::new("The same, with the page images that follow a checkpoint", with_images, "bytes"),
    ]
}

fn best_concurrency(rig: &Rig, peer: &mut Peer, licenses: u64) -> u32 {
    // Lets Node compile its hot path, so that the first trial is not the slowest for that.
    rig.drain_peer(peer, licenses, PEER_CONCURRENCIES[0]);
    let trials =
        PEER_CONCURRENCIES.map(|concurrency| (concurrency, rig.drain_peer(peer, licenses, concurrency) as u64));
    println!("  the peer's (concurrency, rate): {trials:?}");
    trials.into_iter().max_by_key(|&(_, rate)| rate).unwrap().0
}

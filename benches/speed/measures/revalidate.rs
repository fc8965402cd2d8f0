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
        let rate = rig.drain(&daemon, licenses, licenses);
        assert_eq!(rig.count("entitled.change_log"), changes, "changes announced");
        rate
    };
    // Unmeasured, as the peer's trials were.
    ours(SEATS, 0);
    let [same, changed, peer] = plan.medians(["entitled/s", "with changes/s", "peer/s"], || {
        [ours(SEATS, 0), ours(SEATS - 1, licenses), rig.drain_peer(&mut peer, peer_licenses, concurrency)]
    });
    vec![
        Row::new("Revalidations of distinct licenses", same, "/s").beside("peer", peer).at_least(4.0),
        Row::new("Revalidations when every verdict is a change", changed, "/s").beside("peer", peer),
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

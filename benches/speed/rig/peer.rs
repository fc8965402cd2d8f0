//! Runs `benches/peer/receiver.js` on the rig's Postgres and store.

use super::{Rig, nginx};
use crate::support::process::Running;
use crate::support::world::SECRET;
use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{ChildStdout, Command, Stdio};

pub const JOBS: &str = "graphile_worker._private_jobs";

pub struct Peer {
    pub address: String,
    process: Running,
    replies: Lines<BufReader<ChildStdout>>,
}

impl Peer {
    /// It starts paused.
    pub fn start(rig: &Rig) -> Self {
        let mut node = Command::new("node");
        node.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/peer/receiver.js"))
            .args([&rig.world.postgres.url(), &rig.nginx.healthy_url])
            .arg(rig.world.path(nginx::AUTHORITY_FILE))
            .arg(SECRET)
            .env("NODE_ENV", "production");
        let mut process =
            Running(node.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("Node is installed"));
        let mut replies = BufReader::new(process.0.stdout.take().unwrap()).lines();
        let address = replies.next().expect("the peer starts; scripts/bench installs its packages").unwrap();
        Self { address, process, replies }
    }

    pub fn tell(&mut self, command: &str) {
        writeln!(self.process.0.stdin.as_ref().unwrap(), "{command}").unwrap();
        assert_eq!(self.replies.next().expect("the peer is running").unwrap(), "ok");
    }
}

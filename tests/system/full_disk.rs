//! Postgres on a small file system that fills up.

use crate::support::postgres::Postgres;
use crate::support::process::output;
use crate::support::simulator::webhook;
use crate::support::world::{World, key};
use crate::support::{eventually, eventually_eq};
use serde_json::json;
use std::{fs, io, path::Path, process::Command};
use tempfile::TempDir;

struct SmallDisk(TempDir);

impl SmallDisk {
    fn mount() -> Self {
        let disk = Self(tempfile::tempdir().unwrap());
        output(Command::new("mount").args(["-t", "tmpfs", "-o", "size=100m", "tmpfs"]).arg(disk.path()));
        disk
    }

    fn path(&self) -> &Path {
        self.0.path()
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        Command::new("umount").arg("--lazy").arg(self.path()).status().ok();
    }
}

fn assert_tells_of_it_and_recovers(world: &World, disk: &SmallDisk) {
    world.import([(1, 0)]);
    let instance = world.serve();
    let reason = || world.try_cli("license show 1 --json", "").out.parse().unwrap_or(json!({}))["reason"].take();
    eventually_eq(reason, "valid");
    let deliver =
        || instance.deliver("shop", &webhook("license.revoked", json!({"license_id": 1, "reason": "x".repeat(1500)})));

    let ballast = disk.path().join("ballast");
    let filled = io::copy(&mut io::repeat(1), &mut fs::File::create(&ballast).unwrap());
    assert_eq!(filled.unwrap_err().kind(), io::ErrorKind::StorageFull);
    eventually_eq(deliver, 500);
    eventually_eq(|| instance.status_of("/readyz"), 503);
    world.try_cli("status --nagios", "").failed(2, "CRITICAL");

    fs::remove_file(ballast).unwrap();
    world.store.set(&key(1), "revoked");
    eventually_eq(|| (instance.status_of("/readyz"), deliver()), (200, 200));
    eventually_eq(reason, "denied");
    eventually("status clears", || world.cli("status --alerts").is_empty());
}

#[test]
fn a_full_disk_is_critical_and_needs_only_room() {
    let disk = SmallDisk::mount();
    assert_tells_of_it_and_recovers(&World::on(Postgres::start_in(disk.path(), 5432, "listen_addresses = ''")), &disk);
}

#[test]
fn also_under_an_embedded_cluster() {
    let (disk, world) = (SmallDisk::mount(), World::new());
    world.configure(&format!("database = {{ url = false, embedded_dir = '{}/data' }}", disk.path().display()));
    assert_tells_of_it_and_recovers(&world, &disk);
    // The last user stops the cluster.
    world.cli("migrate");
}

//! A TLS store that answers at once and costs the shared cores little.

use crate::support::process::Running;
use crate::support::simulator::Certificates;
use crate::support::world::World;
use crate::support::{eventually, free_port, http_client};
use std::net::TcpStream;
use std::process::Command;

pub const AUTHORITY_FILE: &str = "nginx-authority.pem";
/// What the store says every license has.
pub const SEATS: u32 = 5;

pub struct Nginx {
    pub healthy_url: String,
    pub dead_url: String,
    status_port: u16,
    _process: Running,
}

impl Nginx {
    pub fn start(world: &World) -> Self {
        let Certificates { authority, certificate, key } = Certificates::generate().unwrap();
        let (port, status_port) = (free_port(), free_port());
        let settings = include_str!("nginx.conf")
            .replace("STORE_PORT", &port.to_string())
            .replace("STATUS_PORT", &status_port.to_string())
            .replace("SEATS", &SEATS.to_string());
        world.write(AUTHORITY_FILE, authority);
        world.write("nginx.pem", certificate + &key);
        world.write("nginx.conf", settings);
        let mut nginx = Command::new("/usr/sbin/nginx");
        nginx.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(world.directory.path());
        let process = Running(nginx.spawn().expect("nginx is installed; scripts/bench installs it"));
        eventually("nginx listens", || TcpStream::connect(("127.0.0.1", status_port)).is_ok());
        let url = |path| format!("https://127.0.0.1:{port}/{path}/licenses/validate");
        Self { healthy_url: url("healthy"), dead_url: url("dead"), status_port, _process: process }
    }

    /// How many calls the store took while `work` ran.
    pub fn calls_during(&self, work: impl FnOnce()) -> u64 {
        let before = self.requests();
        work();
        // The second reading is itself a request.
        self.requests() - before - 1
    }

    fn requests(&self) -> u64 {
        let page = http_client().build().unwrap().get(format!("http://127.0.0.1:{}/", self.status_port)).send();
        let page = page.unwrap().text().unwrap();
        page.lines()
            .nth(2)
            .and_then(|totals| totals.split_whitespace().nth(2)?.parse().ok())
            .expect("a stub_status page")
    }
}

//! Other programs.

use std::process::{Child, Command};

/// Ends when dropped.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

/// What it printed, having succeeded.
#[track_caller]
pub fn output(command: &mut Command) -> String {
    super::world::run(command, "").succeeded()
}

/// From a file of `name: value` lines.
pub fn field(file: &str, name: &str) -> Option<String> {
    let text = std::fs::read_to_string(file).ok()?;
    text.lines().find_map(|line| Some(line.strip_prefix(name)?.split_once(':')?.1.trim().to_owned()))
}

pub fn mebibytes(file: &str, name: &str) -> Option<f64> {
    Some(field(file, name)?.strip_suffix(" kB")?.parse::<f64>().ok()? / 1024.0)
}

/// The most resident memory it has had, in MiB; `None` once it has ended.
pub fn peak_memory(process: &Child) -> Option<f64> {
    mebibytes(&format!("/proc/{}/status", process.id()), "VmHWM")
}

/// Of its living threads. `schedstat` counts nanoseconds, where `stat` is too coarse for an idle process.
pub fn cpu_seconds(pid: u32) -> f64 {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let statistics = threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("schedstat")).ok());
    let seconds = statistics.map(|line| line.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e9).sum();
    assert!(seconds > 0.0, "this kernel keeps no /proc/PID/schedstat");
    seconds
}

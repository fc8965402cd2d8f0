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

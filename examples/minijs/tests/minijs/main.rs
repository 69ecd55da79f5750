//! Runs the `minijs` program on scripts.

mod errors;
mod outputs;
mod tracing;

use std::fs;
use std::process::Command;

use tempfile::TempDir;

const MODES: [&str; 3] = ["patch", "data", "off"];

struct Run {
    /// `None` if a signal ended it.
    status: Option<i32>,
    stdout: String,
    stderr: String,
    /// Its working directory, which holds `script.js`.
    directory: TempDir,
}

fn run(script: impl AsRef<[u8]>, flags: &[&str]) -> Run {
    let directory = TempDir::new().unwrap();
    fs::write(directory.path().join("script.js"), script).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_minijs"));
    let output = command.current_dir(&directory).arg("script.js").args(flags).output().unwrap();
    Run {
        status: output.status.code(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
        directory,
    }
}

//! The `icpatch` program: a demonstration of the library, on its public API alone.

mod json;
mod load;
mod report;

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use anyhow::Error;
use clap::{Parser, Subcommand};

/// Watch inline caches patch real x86-64 code.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Compile PATH to native code, and run it over JSON or JSON Lines
    Load(load::Options),
    /// List the sites of an event log, worst first, with what would help each
    Report(report::Args),
}

fn main() -> ExitCode {
    let result = match Arguments::parse().command {
        Command::Load(options) => load::run(&options),
        Command::Report(args) => report::run(&args),
    };
    match result {
        Err(error) if !is_closed_pipe(&error) => {
            // If standard error is gone too, the exit status has to say it alone.
            let _ = writeln!(io::stderr(), "icpatch: {error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

/// Whether a reader such as `head` has seen enough, which is no failure of ours.
fn is_closed_pipe(error: &Error) -> bool {
    let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
    causes.any(|cause| cause.kind() == ErrorKind::BrokenPipe)
}

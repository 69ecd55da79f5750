//! The `icpatch` program: a demonstration of the library, on its public API alone.

#[cfg(native)]
mod demo;
mod doctor;
mod json;
mod load;
mod report;

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use anyhow::{Context, Error, Result};
use clap::{Parser, Subcommand};

const CANNOT_PRINT: &str = "cannot write standard output";

/// An error that the command line alone is to blame for.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct WrongArguments(String);

/// Watch inline caches patch real x86-64 code.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Show a site being patched, step by step (the default)
    Demo,
    /// Compile PATH to native code, and run it over JSON or JSON Lines
    Load(load::Args),
    /// Find the slow sites of an event log: why each is slow, and what would help
    Report(report::Args),
    /// Show what this host allows, what `--memory auto` picks, and what a patch costs
    Doctor,
}

fn main() -> ExitCode {
    let result = match Arguments::parse().command.unwrap_or(Command::Demo) {
        #[cfg(native)]
        Command::Demo => demo::story().and_then(print),
        #[cfg(not(native))]
        Command::Demo => Err(anyhow::anyhow!(
            "the demo patches machine code on x86-64 Linux, and this build, for {}, makes none; \
             `icpatch load`, `report` and `doctor` still work",
            env!("ICPATCH_TARGET")
        )),
        Command::Load(args) => load::run(&args),
        Command::Report(args) => report::run(&args),
        Command::Doctor => doctor::report().and_then(print),
    };
    match result {
        Err(error) if !is_closed_pipe(&error) => {
            // If standard error is gone too, the exit status has to say it alone.
            let _ = writeln!(io::stderr(), "icpatch: {error:#}");
            ExitCode::from(if error.is::<WrongArguments>() { 2 } else { 1 })
        }
        _ => ExitCode::SUCCESS,
    }
}

fn print(text: String) -> Result<()> {
    io::stdout().write_all(text.as_bytes()).context(CANNOT_PRINT)
}

/// Whether a reader such as `head` has seen enough, which is no failure of ours.
fn is_closed_pipe(error: &Error) -> bool {
    let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
    causes.any(|cause| cause.kind() == ErrorKind::BrokenPipe)
}

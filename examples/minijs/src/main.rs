//! A baseline JIT for a subset of JavaScript, whose property accesses and calls are icpatch sites.
//!
//! `runtime/ic.rs`, `runtime/calls.rs` and `compile/site.rs` hold all its use of the library.

mod compile;
mod runtime;
mod syntax;

use std::path::PathBuf;
use std::process::ExitCode;
use std::{panic, thread};

use anyhow::{Context, Result};
use clap::Parser;

use runtime::vm::{NATIVE_STACK_BYTES, Vm};
use syntax::Source;

/// Runs a script in a subset of ES5, with icpatch's inline caches.
#[derive(Parser)]
struct Cli {
    /// The script
    file: PathBuf,
    /// Collect garbage very often, and move every object and map each time
    #[arg(long)]
    gc_stress: bool,
    #[command(flatten)]
    caches: runtime::ic::Flags,
}

/// Returns only if the script cannot start.
fn run(cli: &Cli, source: Source) -> Result<()> {
    let script = syntax::parse(&source)?;
    let vm = Vm::new(source, cli.gc_stress).context("cannot reserve the heap")?;
    vm.open_caches(&cli.caches, &cli.file)?;
    vm.run(compile::compile(vm, &script)?)
}

fn run_on_large_stack(cli: Cli) -> Result<()> {
    let source = Source::read(&cli.file)?;
    let thread =
        thread::Builder::new().stack_size(NATIVE_STACK_BYTES + syntax::stack_needed(&source));
    let running = thread.spawn(move || run(&cli, source)).context("cannot reserve the stack")?;
    running.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
}

fn main() -> ExitCode {
    match run_on_large_stack(Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

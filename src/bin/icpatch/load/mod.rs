//! `icpatch load`: runs a path over JSON.

mod files;
mod hint;
#[cfg(native)]
mod native;
pub mod path;
mod profilers;
pub mod program;
mod runs;

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{ValueEnum, value_parser};
use icpatch::heap::{Heap, Value};
use icpatch::trace::{JsonLines, Text, TypeProfile, V8Log};
use icpatch::{Cache, Mode, Options, Strategy};

use crate::{CANNOT_PRINT, WrongArguments, json};
use files::Files;
use path::Step;
use profilers::Profilers;
use program::Program;
use runs::Runs;

#[derive(clap::Args)]
pub struct Args {
    #[arg(help = r#"Steps of the form .name, ."any name" and [], such as '.packages[].name'"#)]
    path: OsString,
    #[arg(help = "JSON or JSON Lines, nested up to 1000 levels [default: standard input]")]
    file: Option<PathBuf>,

    /// How code is made writable
    #[arg(long, value_name = "STRATEGY", default_value = "auto")]
    memory: Memory,
    /// Run N times, and print once
    #[arg(long, value_name = "N", default_value = "1", value_parser = count)]
    repeat: NonZeroU64,
    /// Run the same sites from N threads at once, and print what one would
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,

    /// Write each patch attempt and change of state to standard error
    #[arg(long, help_heading = "Watching")]
    trace_ic: bool,
    /// Write every event to FILE as JSON Lines, for `icpatch report`; - is standard output
    #[arg(long, value_name = "FILE", help_heading = "Watching")]
    events: Option<PathBuf>,
    /// Write every miss to FILE in V8's log format; - is standard output
    #[arg(long, value_name = "FILE", help_heading = "Watching")]
    v8_log: Option<PathBuf>,
    /// Write the count and time of misses and patches to standard error
    #[arg(long, help_heading = "Watching")]
    runtime_stats: bool,
    /// Write the types that each name was loaded from to standard error
    #[arg(long, help_heading = "Watching")]
    type_profile: bool,

    #[command(flatten)]
    profilers: Profilers,
}

#[derive(Clone, Copy, ValueEnum)]
enum Memory {
    /// The first of the others that works here
    Auto,
    /// A memfd mapped twice: once to run, once to write
    Dual,
    /// mprotect around each write; one thread only
    Protect,
    /// Nothing executable: interpret PATH over cells
    Data,
}

fn count(text: &str) -> Result<NonZeroU64, &'static str> {
    text.parse().map_err(|_| "expected a whole number, at least 1")
}

pub fn run(args: &Args) -> Result<()> {
    let steps: Vec<Step> = args.check().map_err(WrongArguments)?;
    let mut files = Files::default();
    let (input, input_name) = files.input(args.file.as_deref())?;
    let events = files.log("--events", args.events.as_deref())?;
    let v8_log = files.log("--v8-log", args.v8_log.as_deref())?;

    let heap = Heap::new();
    let records: Vec<Value> =
        json::read_all(&heap, input).map_err(|error| match error.is::<io::Error>() {
            true => error.context(format!("cannot read {input_name}")),
            false => error.context(input_name),
        })?;
    // SAFETY: the caches below are for this same heap.
    let runs: Runs = unsafe { Runs::new(records, args.repeat) };

    let mut options: Options = args.options();
    if let Some(log) = events {
        options = options.sink(JsonLines::new(log)).count_slow_hits(true);
    }
    if let Some(log) = v8_log {
        options = options.sink(V8Log::new(log));
    }
    let profile: Option<TypeProfile> = args.type_profile.then(TypeProfile::new);
    let reported: Result<()> = if let Some(threads) = args.threads {
        let cache = Cache::shared(Heap::LAYOUT, &heap, options)?;
        begin(args, &cache)?;
        let program = Program::new(&cache, &steps, profile.as_ref())?;
        runs.on_threads(&cache, &program, threads)?;
        report(args, &cache, profile.as_ref())
    } else {
        let cache = Cache::new(Heap::LAYOUT, &heap, options)?;
        begin(args, &cache)?;
        let program = Program::new(&cache, &steps, profile.as_ref())?;
        runs.on_this_thread(&program)?;
        report(args, &cache, profile.as_ref())
    };
    // A log that failed costs no result, and a closed pipe does not hide that it failed.
    let printed: Result<()> = print(files.results(), runs.results()).context(CANNOT_PRINT);
    if let Some(hint) = hint::for_arrays(&heap, &steps, runs.records(), runs.results()) {
        writeln!(files::stderr(), "icpatch: warning: {hint}")?;
    }
    reported.and(printed)
}

impl Args {
    /// Gives the steps of PATH, or says what is wrong with the arguments.
    fn check(&self) -> Result<Vec<Step>, String> {
        let is_dash = |log: &Option<PathBuf>| log.as_deref() == Some(Path::new("-"));
        if is_dash(&self.events) && is_dash(&self.v8_log) {
            return Err("--events and --v8-log cannot both go to standard output".into());
        } else if self.threads.is_some() && matches!(self.memory, Memory::Protect) {
            return Err("--memory protect cannot be used with --threads".into());
        }
        let as_file = Path::new(&self.path);
        let has_extension = as_file.extension().is_some_and(|it| it == "json" || it == "jsonl");
        path::parse(self.path.as_encoded_bytes()).map_err(|error| match has_extension || as_file.is_file() {
            true => format!("the PATH to load comes first, and then the file: icpatch load .name {as_file:?}"),
            false => format!("bad PATH: {error}"),
        })
    }

    /// All the options that need no file of ours.
    fn options(&self) -> Options {
        let strategy: Strategy = match self.memory {
            Memory::Auto => Strategy::Auto,
            Memory::Dual => Strategy::Dual,
            Memory::Protect => Strategy::Protect,
            Memory::Data => Strategy::Data,
        };
        let options = Options::new().strategy(strategy).runtime_stats(self.runtime_stats);
        #[cfg(native)]
        let options = options.symbols(self.profilers.symbols());
        if self.trace_ic { options.sink(Text::new(files::stderr())) } else { options }
    }
}

/// Gives the logs PATH, and says why a profiler or a debugger that was asked for will show nothing.
fn begin<M: Mode>(args: &Args, cache: &Cache<&Heap, M>) -> io::Result<()> {
    cache.log_script(program::FILE, &args.path.to_string_lossy());
    let mut stderr = files::stderr();
    if let Err(why) = cache.check_symbols() {
        writeln!(stderr, "icpatch: warning: {why}")?;
    }
    if cache.strategy() == Strategy::Data && args.profilers.are_wanted() {
        writeln!(stderr, "icpatch: warning: PATH runs over cells, so there is no code to name")?;
        for (strategy, why) in cache.fallbacks() {
            writeln!(stderr, "  not {strategy}: {why}")?;
        }
    }
    Ok(())
}

/// Finishes the logs, and writes what was asked for to standard error.
fn report<M: Mode>(
    args: &Args,
    cache: &Cache<&Heap, M>,
    types: Option<&TypeProfile>,
) -> Result<()> {
    let flushed: Result<(), icpatch::Error> = cache.flush();
    let mut stderr = BufWriter::new(files::stderr());
    if let Some(types) = types {
        write!(stderr, "{types}")?;
    }
    if args.runtime_stats {
        write!(stderr, "{}", cache.runtime_stats())?;
    }
    stderr.flush()?;
    Ok(flushed?)
}

fn print(out: impl Write, results: &[Value]) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(64 << 10, out);
    results.iter().try_for_each(|&value| json::write_line(&mut out, value))?;
    out.flush()
}

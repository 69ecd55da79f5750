//! `icpatch report`: which sites of an event log are slow, and why.

mod advice;
mod field;
mod history;
mod log;
mod page;
mod site;
mod summary;

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};

use crate::CANNOT_PRINT;
use history::History;
use log::Log;
use summary::Summary;

#[derive(clap::Args)]
pub struct Args {
    /// An event log, as `icpatch load --events` writes it; - is standard input
    file: PathBuf,
    /// List every site, and not only those that need attention
    #[arg(long, conflicts_with = "site")]
    all: bool,
    /// List the events of this site instead
    #[arg(long, value_name = "N")]
    site: Option<u64>,
}

pub fn run(args: &Args) -> Result<()> {
    let mut log = open(args).with_context(|| format!("cannot read {:?}", args.file))?;
    let mut out = BufWriter::new(io::stdout().lock());
    let mut history: Option<History> = args.site.map(History::new);
    if let Some(history) = &mut history {
        log.for_each(|record| history.add(&mut out, record))?;
        history.end_run(&mut out).context(CANNOT_PRINT)?;
    } else {
        let mut summary = Summary::default();
        log.for_each(|record| {
            summary.add(record);
            Ok(())
        })?;
        page::write(&mut out, &summary, args.all).context(CANNOT_PRINT)?;
    }
    out.flush().context(CANNOT_PRINT)?;
    for warning in log.warnings() {
        writeln!(io::stderr(), "icpatch: warning: {warning}")?;
    }
    if let Some(History { site, has_begun: false, .. }) = history {
        bail!("the log has no event of site {site}");
    }
    Ok(())
}

fn open(args: &Args) -> Result<Log> {
    match args.file.to_str() {
        Some("-") => Log::open(Box::new(io::stdin())),
        _ => Log::open(Box::new(File::open(&args.file)?)),
    }
}

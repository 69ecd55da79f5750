//! `icpatch load`: runs a path over JSON.

mod path;

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use icpatch::heap::{Heap, Value};

use crate::json;
use path::Step;

#[derive(clap::Args)]
pub struct Options {
    /// Steps of the form .name, ."any name" and [], such as '.packages[].name'
    path: String,
    /// JSON or JSON Lines, nested up to 1000 levels [default: standard input]
    file: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<()> {
    let steps: Vec<Step> = path::parse(options.path.as_bytes()).context("bad PATH")?;
    let heap = Heap::new();
    let mut values: Vec<Value> = match &options.file {
        Some(file) => json::read_all(&heap, File::open(file)?)?,
        None => json::read_all(&heap, io::stdin())?,
    };
    for step in &steps {
        values = match step {
            Step::Property(key, _) => values.iter().map(|v| v.get(heap.intern(key))).collect(),
            Step::Each => values.iter().flat_map(|value| value.values()).collect(),
        };
    }
    let mut out = BufWriter::new(io::stdout().lock());
    values.into_iter().try_for_each(|value| json::write_line(&mut out, value))?;
    Ok(out.flush()?)
}

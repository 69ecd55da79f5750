//! `/tmp/perf-PID.map`: a line of `start size name` for each symbol.
//!
//! perf fixes the path, so every cache and every other JIT of the process shares the file. Each
//! appends whole lines with one write, and nobody truncates it.

use std::path::PathBuf;
use std::process;

use super::file::ProcessFile;
use super::{Error, Symbol};
use crate::os;

pub(super) struct PerfMap(ProcessFile);

impl PerfMap {
    pub(super) fn open() -> Result<Self, Error> {
        let path = PathBuf::from(format!("/tmp/perf-{}.map", process::id()));
        let opened = os::open_private(&path);
        ProcessFile::new(path, opened).map(Self)
    }

    pub(super) fn add(&mut self, address: usize, symbols: &[Symbol]) -> Result<(), Error> {
        if self.0.is_inherited() {
            *self = Self::open()?;
        }
        let line = |Symbol { range, name, .. }: &Symbol| {
            format!("{:x} {:x} {name}\n", address + range.start, range.len())
        };
        self.0.append(symbols.iter().map(line).collect::<String>().as_bytes())
    }
}

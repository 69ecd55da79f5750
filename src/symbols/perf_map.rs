//! `/tmp/perf-PID.map`: a line of `start size name` for each symbol.
//!
//! perf fixes the path, so every cache and every other JIT of the process shares the file. Each
//! appends whole lines with one write, and nobody truncates it.

use std::fs::{File, OpenOptions};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::{io, process};

use super::file::ProcessFile;
use super::{Error, Symbol};

pub(super) struct PerfMap(ProcessFile);

impl PerfMap {
    pub(super) fn open() -> Result<Self, Error> {
        let path = PathBuf::from(format!("/tmp/perf-{}.map", process::id()));
        let opened = open_own(&path);
        ProcessFile::new(path, opened).map(Self)
    }

    pub(super) fn add(&mut self, address: usize, symbols: &[Symbol]) -> Result<(), Error> {
        if self.0.is_inherited() {
            *self = Self::open()?;
        }
        let line = |symbol: &Symbol| {
            format!("{:x} {:x} {}\n", address + symbol.offset, symbol.len, symbol.name)
        };
        self.0.append(symbols.iter().map(line).collect::<String>().as_bytes())
    }
}

/// Anyone can guess the path, and put a link, a pipe or a file of their own there.
fn open_own(path: &Path) -> io::Result<File> {
    let file = OpenOptions::new()
        .append(true)
        .create(true)
        .mode(0o600)
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
        .open(path)?;
    let metadata = file.metadata()?;
    // SAFETY: the call has no preconditions.
    let user = unsafe { libc::geteuid() };
    if metadata.is_file() && metadata.uid() == user && metadata.nlink() == 1 {
        Ok(file)
    } else {
        Err(io::Error::new(io::ErrorKind::PermissionDenied, "not a plain file of this user's"))
    }
}

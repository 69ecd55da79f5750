//! perf's jitdump: a header, then a timed record with the name and bytes of each symbol.
//!
//! perf learns of a dump by seeing it mapped executable, so any directory will do as long as the
//! file is called `jit-PID.dump`. Each cache therefore has a file to itself, and needs no agreement
//! with other caches, other JITs or what an earlier process left behind.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{self, Path, PathBuf};
use std::process;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::file::ProcessFile;
use super::{Error, Symbol};
use crate::os::{self, Mapping};

const MAGIC: u32 = 0x4a69_5444;
const VERSION: u32 = 1;
const X86_64: u32 = 62;
const HEADER_SIZE: u32 = 40;
const CODE_LOAD: u32 = 0;
/// The size of a code-load record, without its name and code.
const CODE_LOAD_SIZE: usize = 56;

/// Numbers subdirectories and records throughout the process.
static NEXT_DIRECTORY: AtomicU64 = AtomicU64::new(1);
static NEXT_RECORD: AtomicU64 = AtomicU64::new(0);

pub(super) struct Jitdump {
    directory: PathBuf,
    file: ProcessFile,
    /// Stays mapped, so that a perf that attaches later sees it too.
    _marker: Mapping,
}

impl Jitdump {
    pub(super) fn open(directory: &Path) -> Result<Self, Error> {
        // A forked child opens its own dump here, perhaps after a change of directory.
        let directory = path::absolute(directory).unwrap_or_else(|_| directory.to_owned());
        let mut file = create_in(&directory)?;
        let words = [MAGIC, VERSION, HEADER_SIZE, X86_64, 0, process::id()];
        let mut header: Vec<u8> = words.into_iter().flat_map(u32::to_ne_bytes).collect();
        let flags: u64 = 0;
        header.extend([os::monotonic_ns(), flags].into_iter().flat_map(u64::to_ne_bytes));
        file.append(&header)?;
        let marker = os::map_executable(&file.file, header.len()).map_err(|cause| {
            let why = format!("perf needs it mapped executable; is the mount `noexec`? {cause}");
            file.error(io::Error::new(cause.kind(), why))
        })?;
        Ok(Self { directory, file, _marker: marker })
    }

    pub(super) fn add(
        &mut self,
        address: usize,
        code: &[u8],
        symbols: &[Symbol],
    ) -> Result<(), Error> {
        if self.file.is_inherited() {
            *self = Self::open(&self.directory)?;
        }
        let (pid, thread, time) = (process::id(), os::thread_id(), os::monotonic_ns());
        let mut records: Vec<u8> = Vec::new();
        for Symbol { range, name, .. } in symbols {
            let start = (address + range.start) as u64;
            let size: usize = CODE_LOAD_SIZE + name.len() + 1 + range.len();
            let size = u32::try_from(size).map_err(Error::encoding)?;
            records.extend([CODE_LOAD, size].into_iter().flat_map(u32::to_ne_bytes));
            records.extend(time.to_ne_bytes());
            records.extend([pid, thread].into_iter().flat_map(u32::to_ne_bytes));
            let words = [start, start, range.len() as u64, NEXT_RECORD.fetch_add(1, Relaxed)];
            records.extend(words.into_iter().flat_map(u64::to_ne_bytes));
            records.extend(name.bytes().chain([0]));
            records.extend(&code[range.clone()]);
        }
        self.file.append(&records)
    }
}

/// Makes a new dump in `directory` or, if the name is taken, in a new subdirectory.
fn create_in(directory: &Path) -> Result<ProcessFile, Error> {
    let name = format!("jit-{}.dump", process::id());
    let mut path = directory.join(&name);
    let mut opened = os::create_private(&path);
    while opened.as_ref().is_err_and(|error| error.kind() == ErrorKind::AlreadyExists) {
        let fresh = directory.join(format!("icpatch-{}", NEXT_DIRECTORY.fetch_add(1, Relaxed)));
        path = fresh.join(&name);
        opened = fs::create_dir(&fresh).and_then(|()| os::create_private(&path));
    }
    ProcessFile::new(path, opened)
}

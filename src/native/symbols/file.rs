//! A file that is named after its process, and only grows.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::process;

use super::Error;
use crate::os;

pub(super) struct ProcessFile {
    pub(super) file: File,
    path: PathBuf,
    pid: u32,
}

impl ProcessFile {
    /// Takes the result of opening `path`.
    pub(super) fn new(path: PathBuf, opened: io::Result<File>) -> Result<Self, Error> {
        match opened {
            Ok(file) => Ok(Self { file, path, pid: process::id() }),
            Err(cause) => Err(Error::File { path, cause }),
        }
    }

    /// Whether this is a forked child, which must leave the file to its parent.
    pub(super) fn is_inherited(&self) -> bool {
        self.pid != process::id()
    }

    /// Appends whole records. Nothing is buffered, so a crash loses none and a fork doubles none.
    pub(super) fn append(&mut self, records: &[u8]) -> Result<(), Error> {
        os::append(&self.file, records).map_err(|cause| self.error(cause))
    }

    pub(super) fn error(&self, cause: io::Error) -> Error {
        Error::File { path: self.path.clone(), cause }
    }
}

//! The input and the logs, opened so that no log can overwrite something else of this run.

use std::fs::{File, Metadata, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use anyhow::{Context, Result, bail};

/// The files that this run uses, and what for. They are compared by inode, which sees through
/// links, other spellings and the shell's redirections.
#[derive(Default)]
pub struct Files {
    in_use: Vec<(Metadata, &'static str)>,
    /// Logs whose old contents are still there.
    old_logs: Vec<Log<File>>,
}

impl Files {
    /// Opens `path`, or standard input for none or `-`. Also gives its name for messages.
    pub fn input(&mut self, path: Option<&Path>) -> Result<(File, String)> {
        let (file, name) = match path.filter(|&path| path != "-") {
            Some(path) => (File::open(path), format!("{path:?}")),
            None => (duplicate(io::stdin().as_fd()), "standard input".to_owned()),
        };
        let file: File = file.with_context(|| format!("cannot open {name}"))?;
        self.in_use.push((file.metadata()?, "the input"));
        for (stream, role) in
            [(io::stdout().as_fd(), "standard output"), (io::stderr().as_fd(), "standard error")]
        {
            // A pipe has no contents to lose, so `--events /dev/stdout | ...` is welcome.
            let metadata: Metadata = duplicate(stream)?.metadata()?;
            if metadata.is_file() {
                self.in_use.push((metadata, role));
            }
        }
        Ok((file, name))
    }

    /// Opens the log that `flag` asks for, and leaves its contents until [`Self::empty_logs`].
    pub fn log(&mut self, flag: &'static str, path: Option<&Path>) -> Result<Option<Log<File>>> {
        let Some(path) = path else {
            return Ok(None);
        };
        let name = format!("{flag} {path:?}");
        let file = OpenOptions::new().write(true).create(true).truncate(false).open(path);
        let file: File = file.with_context(|| format!("cannot open {name}"))?;
        let metadata: Metadata = file.metadata()?;
        let same =
            |other: &Metadata| (other.dev(), other.ino()) == (metadata.dev(), metadata.ino());
        if let Some((_, role)) = self.in_use.iter().find(|(other, _)| same(other))
            && !metadata.file_type().is_char_device()
        {
            bail!("{name} is the same file as {role}; give the log a file of its own");
        }
        if metadata.is_file() {
            self.old_logs.push(Log::new(file.try_clone()?, &name));
        }
        self.in_use.push((metadata, flag));
        Ok(Some(Log::new(file, &name)))
    }

    /// Discards what the logs held, once nothing speaks against the run.
    pub fn empty_logs(self) -> Result<()> {
        self.old_logs.iter().try_for_each(|Log { writer, name }| {
            writer.set_len(0).with_context(|| format!("cannot write {name}"))
        })
    }
}

/// A destination beside the results. Its errors name it, and its reader is free to leave early.
pub struct Log<W> {
    writer: W,
    name: String,
}

impl<W> Log<W> {
    fn new(writer: W, name: &str) -> Self {
        Self { writer, name: name.to_owned() }
    }
}

pub fn stderr() -> Log<io::Stderr> {
    Log::new(io::stderr(), "standard error")
}

impl<W: Write> Write for Log<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer.write(bytes).or_else(|error| match error.kind() {
            ErrorKind::BrokenPipe => Ok(bytes.len()),
            kind => Err(io::Error::new(kind, format!("cannot write {}: {error}", self.name))),
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }
}

fn duplicate(stream: BorrowedFd) -> io::Result<File> {
    stream.try_clone_to_owned().map(File::from)
}

//! The input and the logs, opened so that no log can overwrite something else of this run.

use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, bail};
use same_file::Handle;

/// The files that this run uses, and what for. They are compared by identity, which sees through
/// links, other spellings and the shell's redirections. A Windows console has none.
#[derive(Default)]
pub struct Files {
    in_use: Vec<(Handle, &'static str)>,
    /// Logs whose old contents are still there.
    old_logs: Vec<Log<File>>,
}

impl Files {
    /// Opens `path`, or standard input for none or `-`. Also gives its name for messages.
    pub fn input(&mut self, path: Option<&Path>) -> Result<(Box<dyn Read>, String)> {
        let (handle, input, name): (_, Box<dyn Read>, _) = match path.filter(|&path| path != "-") {
            Some(path) => {
                let file = File::open(path).with_context(|| format!("cannot open {path:?}"))?;
                let name = format!("{path:?}");
                (Handle::from_file(duplicate(&file, &name)?), Box::new(file), name)
            }
            None => (Handle::stdin(), Box::new(io::stdin()), "standard input".to_owned()),
        };
        self.in_use.extend(handle.map(|handle| (handle, "the input")));
        for (stream, role) in
            [(Handle::stdout(), "standard output"), (Handle::stderr(), "standard error")]
        {
            // A pipe has no contents to lose, so `--events /dev/stdout | ...` is welcome.
            let file =
                stream.ok().filter(|it| it.as_file().metadata().is_ok_and(|it| it.is_file()));
            self.in_use.extend(file.map(|handle| (handle, role)));
        }
        Ok((input, name))
    }

    /// Opens the log that `flag` asks for, and leaves its contents until [`Self::empty_logs`].
    pub fn log(&mut self, flag: &'static str, path: Option<&Path>) -> Result<Option<Log<File>>> {
        let Some(path) = path else {
            return Ok(None);
        };
        let name = format!("{flag} {path:?}");
        let file = OpenOptions::new().write(true).create(true).truncate(false).open(path);
        let file: File = file.with_context(|| format!("cannot open {name}"))?;
        if !is_device(&file)
            && let Ok(handle) = Handle::from_file(duplicate(&file, &name)?)
        {
            if let Some((_, role)) = self.in_use.iter().find(|(other, _)| *other == handle) {
                bail!("{name} is the same file as {role}; give the log a file of its own");
            }
            self.in_use.push((handle, flag));
        }
        if file.metadata().is_ok_and(|it| it.is_file() && it.len() > 0) {
            self.old_logs.push(Log::new(duplicate(&file, &name)?, &name));
        }
        Ok(Some(Log::new(file, &name)))
    }

    /// Discards what the logs held, once nothing speaks against the run.
    pub fn empty_logs(self) -> Result<()> {
        self.old_logs.iter().try_for_each(|Log { writer, name }| {
            writer.set_len(0).with_context(|| format!("cannot write {name}"))
        })
    }
}

fn duplicate(file: &File, name: &str) -> Result<File> {
    file.try_clone().with_context(|| format!("cannot duplicate the descriptor of {name}"))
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

/// Whether it is a terminal or `/dev/null`, say, which any number of logs can share.
#[cfg(unix)]
fn is_device(file: &File) -> bool {
    use std::os::unix::fs::FileTypeExt;
    file.metadata().is_ok_and(|it| it.file_type().is_char_device())
}

/// Windows has no metadata for a console, or for `NUL`.
#[cfg(not(unix))]
fn is_device(file: &File) -> bool {
    file.metadata().is_err()
}

//! The input and the logs, opened so that no log can overwrite something else of this run.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, bail};
use icpatch::trace::LogFile;
use same_file::Handle;

pub type Writer = Box<dyn Write + Send>;

/// The files that this run uses, and what for. They are compared by identity, which sees through
/// links, other spellings and the shell's redirections. A Windows console has none.
#[derive(Default)]
pub struct Files {
    in_use: Vec<(Handle, &'static str)>,
    has_log_on_stdout: bool,
}

impl Files {
    /// Opens `path`, or standard input for none or `-`. Also gives its name for messages.
    pub fn input(&mut self, path: Option<&Path>) -> Result<(Box<dyn Read>, String)> {
        let (handle, input, name): (_, Box<dyn Read>, _) = match path.filter(|&path| path != "-") {
            Some(path) => {
                let file = File::open(path).with_context(|| format!("cannot open {path:?}"))?;
                let name = format!("{path:?}");
                let failure = || format!("cannot duplicate the descriptor of {name}");
                let copy = file.try_clone().with_context(failure)?;
                (Handle::from_file(copy), Box::new(file), name)
            }
            None => (Handle::stdin(), Box::new(io::stdin()), "standard input".to_owned()),
        };
        self.in_use.extend(handle.map(|handle| (handle, "the input")));
        // A pipe has no contents to lose, so `--events /dev/stdout | ...` is welcome.
        let is_file = |it: &Handle| it.as_file().metadata().is_ok_and(|it| it.is_file());
        self.in_use.extend(Handle::stdout().ok().filter(is_file).map(|it| (it, "standard output")));
        self.in_use.extend(Handle::stderr().ok().filter(is_file).map(|it| (it, "standard error")));
        Ok((input, name))
    }

    /// Opens the log that `flag` asks for, or standard output for `-`. An old log stays as it is until a
    /// sink is made.
    pub fn log(&mut self, flag: &'static str, path: Option<&Path>) -> Result<Option<Log<Writer>>> {
        let Some(path) = path else {
            return Ok(None);
        };
        if path == "-" {
            self.has_log_on_stdout = true;
            return Ok(Some(Log {
                writer: Box::new(io::stdout()),
                name: "standard output".into(),
            }));
        }
        let name = format!("{flag} {path:?}");
        let identify =
            || fs::metadata(path).is_ok_and(|it| it.is_file()).then(|| Handle::from_path(path));
        if let Some(Ok(handle)) = identify()
            && let Some((_, role)) = self.in_use.iter().find(|(other, _)| *other == handle)
        {
            bail!("{name} is the same file as {role}; give the log a file of its own");
        }
        let file = LogFile::open(path).with_context(|| format!("cannot open {name}"))?;
        let handle = identify().transpose().with_context(|| format!("cannot open {name}"))?;
        self.in_use.extend(handle.map(|handle| (handle, flag)));
        Ok(Some(Log { writer: Box::new(file), name }))
    }

    /// Where the results go: to standard output, unless a log has that to itself.
    pub fn results(&self) -> Box<dyn Write> {
        if self.has_log_on_stdout {
            Box::new(io::stderr().lock())
        } else {
            Box::new(io::stdout().lock())
        }
    }
}

/// A destination beside the results. Its errors name it, and its reader is free to leave early.
pub struct Log<W> {
    writer: W,
    name: String,
}

pub fn stderr() -> Log<io::Stderr> {
    Log { writer: io::stderr(), name: "standard error".into() }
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

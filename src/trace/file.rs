//! A file for a log, opened so that nothing of the user's, and no other cache's event, is lost.

use std::collections::BTreeMap;
use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use super::{json, lock, v8};
use crate::case::Kind;
use crate::os::fork;

/// A writer for [`JsonLines`](super::JsonLines), [`Text`](super::Text) or [`V8Log`](super::V8Log).
///
/// - It overwrites only an empty file or a log of icpatch's, and not before a sink is made with it.
/// - On Unix only its owner can read it, since a log holds addresses and the user's names.
/// - The caches of one process add to the same log. V8's format cannot be shared, so a second cache's
///   writes to that fail. On Unix, a file that another process is logging to is refused.
///
/// A pipe or a terminal is simply written to.
///
/// ```no_run
/// use icpatch::trace::{JsonLines, LogFile};
///
/// let options = icpatch::Options::new().sink(JsonLines::new(LogFile::open("events.jsonl")?));
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct LogFile {
    /// `None` only while this is dropped.
    file: Option<Arc<File>>,
    /// Which file it is, until it has been emptied or joined.
    not_begun: Option<FileId>,
}

/// A path, and on Unix an inode, since the file at a path can be replaced.
type FileId = (PathBuf, u64);

/// What this process has done with a file.
#[derive(Default)]
struct Use {
    /// All who log to the file share one descriptor, which holds the lock against other processes.
    file: Weak<File>,
    /// The header of the log that has been begun in it.
    header: Option<&'static str>,
}

static USES: Mutex<BTreeMap<FileId, Use>> = Mutex::new(BTreeMap::new());

/// The fork latch keeps a child from inheriting the lock.
fn with_uses<T>(step: impl FnOnce(&mut BTreeMap<FileId, Use>) -> T) -> T {
    let _no_fork = fork::enter();
    step(&mut lock(&USES))
}

/// The header of a log that starts with `bytes`, which tells its format. A text log's is empty.
fn header_of(bytes: &[u8]) -> &'static str {
    [json::HEADER, v8::HEADER].into_iter().find(|it| bytes.starts_with(it.as_bytes())).unwrap_or("")
}

fn is_empty_or_a_log(path: &Path) -> io::Result<bool> {
    let mut start = Vec::new();
    File::open(path)?.take(100).read_to_end(&mut start)?;
    let mut subjects = Kind::ALL.iter().map(|kind| kind.as_str()).chain(["IC"]);
    let is_text = subjects.any(|it| {
        [":", "("].iter().any(|next| start.starts_with(format!("[{it} {next}").as_bytes()))
    });
    Ok(start.is_empty() || is_text || !header_of(&start).is_empty())
}

impl LogFile {
    /// Creates the file, or checks that it may be overwritten.
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        let (path, mut options) = (path.as_ref(), OpenOptions::new());
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let file = options.append(true).create(true).open(path)?;
        let Some(id) = identify(&file, path)? else {
            return Ok(Self { file: Some(Arc::new(file)), not_begun: None });
        };
        let file = with_uses(|uses| {
            if let Some(shared) = uses.get(&id).and_then(|it| it.file.upgrade()) {
                return Ok(shared);
            } else if !is_empty_or_a_log(path)? {
                let why = "it is not a log of icpatch's, and would be overwritten";
                return Err(io::Error::new(ErrorKind::AlreadyExists, why));
            // A lock of Windows's would keep readers out too.
            } else if cfg!(unix) && matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
                let why = "another process is logging to it; give each a path of its own";
                return Err(io::Error::new(ErrorKind::ResourceBusy, why));
            }
            let file = Arc::new(file);
            uses.entry(id.clone()).or_default().file = Arc::downgrade(&file);
            Ok(file)
        })?;
        Ok(Self { file: Some(file), not_begun: Some(id) })
    }

    fn file(&self) -> &File {
        self.file.as_ref().expect("it is not being dropped")
    }

    /// Writes a log's first `bytes`: over an old log, or after the events of this process's other
    /// caches. One header serves all of those.
    fn begin(&self, id: &FileId, bytes: &[u8], earlier: &mut Option<&str>) -> io::Result<usize> {
        let (header, mut file) = (header_of(bytes), self.file());
        let is_empty = file.metadata()?.len() == 0;
        // A text log is empty until its first event.
        let is_taken = !is_empty || self.file.as_ref().is_some_and(|it| Arc::strong_count(it) > 1);
        match *earlier {
            Some(earlier) if is_taken && (earlier != header || header == v8::HEADER) => {
                let why = "it has another cache's log, which this one cannot join; give each a path of its own";
                return Err(io::Error::new(ErrorKind::AlreadyExists, why));
            }
            Some(_) if !is_empty && header == json::HEADER => return Ok(header.len()),
            Some(_) if is_taken => {}
            _ => take_over(file, &id.0)?,
        }
        *earlier = Some(header);
        file.write(bytes)
    }
}

/// `None` for a pipe or a device, which has nothing to lose. Windows has no metadata for those.
fn identify(file: &File, path: &Path) -> io::Result<Option<FileId>> {
    let Some(_metadata) = file.metadata().ok().filter(|it| it.is_file()) else { return Ok(None) };
    #[cfg(unix)]
    let inode = std::os::unix::fs::MetadataExt::ino(&_metadata);
    #[cfg(not(unix))]
    let inode = 0;
    // `/dev/fd/N` may be a file that has no path.
    Ok(Some((path.canonicalize().or_else(|_| std::path::absolute(path))?, inode)))
}

/// Empties the file, and makes it private.
#[cfg(unix)]
fn take_over(file: &File, _: &Path) -> io::Result<()> {
    // Another user's file keeps the mode that they gave it.
    _ = file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o600));
    file.set_len(0)
}

/// Windows does not let a file that is open for appending be cut short, so it is opened again.
#[cfg(not(unix))]
fn take_over(_: &File, path: &Path) -> io::Result<()> {
    OpenOptions::new().write(true).truncate(true).open(path).map(drop)
}

impl Write for LogFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(id) = &self.not_begun else { return self.file().write(bytes) };
        let written = with_uses(|uses| {
            self.begin(id, bytes, &mut uses.entry(id.clone()).or_default().header)
        })?;
        self.not_begun = None;
        Ok(written)
    }

    /// Nothing is buffered. A log that has no header begins here.
    fn flush(&mut self) -> io::Result<()> {
        if self.not_begun.is_some() { self.write(b"").map(drop) } else { Ok(()) }
    }
}

impl Drop for LogFile {
    /// The file is closed under the lock, or the next to open it could find it locked by nobody.
    fn drop(&mut self) {
        with_uses(|_| self.file = None);
    }
}

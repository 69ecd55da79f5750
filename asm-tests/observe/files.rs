//! A log loses nothing: not its own events, another cache's, or a file of the user's.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use icpatch::trace::{JsonLines, LogFile, Text, V8Log};
use icpatch::{Cache, Error, Options};
use test_support::child::{alone, fork};

use crate::program::report;
use crate::vm::{self, Object, Vm};

const SINKS: [fn(LogFile) -> Options; 3] = [
    |file| Options::new().sink(Text::new(file)),
    |file| Options::new().sink(JsonLines::new(file)),
    |file| Options::new().sink(V8Log::new(file)),
];

fn open(sink: fn(LogFile) -> Options, path: &Path) -> Cache<Vm> {
    vm::cache(sink(LogFile::open(path).unwrap()))
}

/// A new site misses twice.
fn run(cache: &Cache<Vm>) {
    let function = vm::load_stub(cache, "f");
    (0..2).for_each(|_| _ = vm::load(cache, &function, &Object::plain(1)));
}

fn count(path: &Path, text: &str) -> usize {
    fs::read_to_string(path).unwrap().lines().filter(|line| line.contains(text)).count()
}

#[test]
fn a_process_that_ends_at_once_leaves_a_whole_private_log_in_place_of_the_last() {
    alone(|| {
        let folder = tempfile::tempdir().unwrap();
        let path = &folder.path().join("log");
        fs::write(path, "").unwrap();
        // Each sort of log overwrites each other.
        for sink in [0, 0, 1, 1, 2, 2, 1, 0, 2, 0] {
            let leak = || run(Box::leak(Box::new(open(SINKS[sink], path))));
            fork(leak).succeeds();
            assert_eq!(count(path, "LoadIC"), [3, 4, 2][sink]);
            assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o777, 0o600);
            fs::set_permissions(path, PermissionsExt::from_mode(0o644)).unwrap();
        }
    });
}

#[test]
fn the_caches_of_a_process_share_a_log_together_or_in_turn() {
    // Another test's child would hold the log's lock between its fork and its exec.
    alone(|| {
        let folder = tempfile::tempdir().unwrap();
        let [text, json] = [0, 1].map(|sink| {
            let path = folder.path().join(sink.to_string());
            let other_spelling = folder.path().join(format!("./{sink}"));
            let caches = [&path, &other_spelling].map(|path| open(SINKS[sink], path));
            caches.iter().chain(&caches).for_each(run);
            drop(caches);
            run(&open(SINKS[sink], &path));
            path
        });
        assert_eq!(count(&text, "inline patch"), 5);
        let table = report(fs::read(json).unwrap(), &["--all"]).output();
        assert!(table.contains("Sites: 5. Slow accesses: 10."), "{table}");
    });
}

#[test]
fn a_log_that_cannot_be_shared_is_kept_and_the_second_cache_is_told() {
    let folder = tempfile::tempdir().unwrap();
    for (first, second) in [(2, 2), (1, 0), (0, 1)] {
        let path = &folder.path().join(first.to_string());
        run(&open(SINKS[first], path));
        let (before, cache) = (fs::read(path).unwrap(), open(SINKS[second], path));
        run(&cache);
        let Err(Error::Dropped(dropped)) = cache.flush() else { panic!("it was not told") };
        assert!(dropped.to_string().contains("a path of its own"), "{dropped}");
        assert_eq!(fs::read(path).unwrap(), before);
    }
    let [text, json] = [0, 1].map(|sink| open(SINKS[sink], &folder.path().join("still empty")));
    assert!(text.flush().is_ok() && json.flush().is_err());
}

#[test]
fn a_file_of_the_users_or_of_another_process_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let refusal = || LogFile::open(&file).unwrap_err().kind();
    for data in ["{\"format\":\"mine\"}\n", "[LoadIC]\n", "v8-version,12,0\n", "\0"] {
        fs::write(&file, data).unwrap();
        assert_eq!(refusal(), ErrorKind::AlreadyExists);
        assert_eq!(fs::read_to_string(&file).unwrap(), data);
    }
    fs::write(&file, "").unwrap();
    // This is the lock that another process would hold.
    file.as_file().lock().unwrap();
    assert_eq!(refusal(), ErrorKind::ResourceBusy);
}

#[test]
fn a_miss_leaves_errno_as_it_was_though_its_log_fails() {
    for sink in SINKS {
        let cache = open(sink, Path::new("/dev/full"));
        let function = vm::load_stub(&cache, "f");
        for object in (1..8).map(Object::plain) {
            // SAFETY: it is this thread's own.
            unsafe { *libc::__errno_location() = libc::EDOM };
            vm::load(&cache, &function, &object);
            assert_eq!(std::io::Error::last_os_error().raw_os_error(), Some(libc::EDOM));
        }
        assert!(cache.flush().is_err());
    }
}

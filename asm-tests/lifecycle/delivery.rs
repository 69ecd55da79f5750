//! Delivery and loss of events, most of them made up. `observe` has the sinks' formats.

use std::io::{self, ErrorKind, Write};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Barrier, Mutex, OnceLock, Weak};
use std::thread;

use icpatch::trace::{Dropped, JsonLines, Ring, Sink, Text};
use icpatch::{Error, Event, EventKind, Options, Shared, SiteId, Strategy};
use test_support::Way;
use test_support::number_vm::{NARROW, Site, Vm};

type Cache = icpatch::Cache<Vm, Shared>;

/// A cache that logs nothing as it is made.
fn open(options: Options) -> Cache {
    Cache::shared(NARROW, Vm::default(), options.strategy(Strategy::Data)).unwrap()
}

/// Causes one event for each of `numbers`.
fn emit(cache: &Cache, numbers: impl IntoIterator<Item = u64>) {
    numbers.into_iter().for_each(|number| cache.log_script(&number.to_string(), ""));
}

/// What `emit` was given. The two events of clearing a site are 10 and 20.
fn number(event: &Event) -> u64 {
    match &event.kind {
        EventKind::Script { file, .. } => file.parse().unwrap(),
        EventKind::Invalidation { .. } => 10,
        EventKind::StateChange { .. } => 20,
        other => panic!("{other:?}"),
    }
}

fn numbers(ring: &Ring) -> Vec<u64> {
    ring.events().iter().map(number).collect()
}

fn dropped(cache: &Cache) -> Dropped {
    let Err(Error::Dropped(dropped)) = cache.flush() else { panic!("nothing was reported") };
    dropped
}

/// A site that has learnt a case.
fn warm_site(cache: &Cache) -> (Site, SiteId) {
    let (_thread, site) = (cache.register_thread(), Site::new(cache, Way::Cell, Some(2)));
    (0..3).for_each(|_| site.check(cache, 1, 2));
    let id = site.id(cache).unwrap();
    (site, id)
}

/// A disk with `room` bytes left, which takes at most 100 in a write.
#[derive(Clone, Default)]
struct Disk {
    bytes: Arc<Mutex<Vec<u8>>>,
    room: Arc<AtomicUsize>,
}

impl Disk {
    fn with_room(room: usize) -> Self {
        Self { room: Arc::new(room.into()), ..Self::default() }
    }

    fn lines(&self) -> Vec<String> {
        String::from_utf8_lossy(&self.bytes.lock().unwrap()).lines().map(Into::into).collect()
    }

    fn whole_events(&self) -> u64 {
        let whole = |line: &&String| {
            line.starts_with("{\"event\"") && line.ends_with('}') && line.matches('{').count() == 1
        };
        self.lines().iter().filter(whole).count() as u64
    }
}

impl Write for Disk {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = bytes.len().min(100).min(self.room.load(Relaxed));
        if count == 0 {
            return Err(ErrorKind::StorageFull.into());
        }
        self.room.fetch_sub(count, Relaxed);
        self.bytes.lock().unwrap().extend(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn wherever_the_disk_fills_every_event_is_either_readable_or_counted() {
    for room in (0..400).chain([32_700, 32_768, 40_000]) {
        let disk = Disk::with_room(room);
        let cache = open(Options::new().sink(JsonLines::new(disk.clone())));
        let total: u64 = if room < 400 { 8 } else { 1000 };
        emit(&cache, 0..total);
        let lost = dropped(&cache);
        assert_eq!(lost.cause().kind(), ErrorKind::StorageFull);
        assert_eq!(disk.whole_events() + lost.count(), total, "with room for {room}");

        disk.room.store(usize::MAX, Relaxed);
        emit(&cache, 0..total);
        assert_eq!(dropped(&cache).count(), lost.count());
        assert_eq!(disk.whole_events() + lost.count(), 2 * total, "after room for {room}");
        assert_eq!(disk.lines()[0], r#"{"format":"icpatch-events","version":1}"#);
        assert!(!disk.lines().contains(&String::new()));
    }
}

#[test]
fn a_log_without_events_has_its_header_or_reports_why_not() {
    let disk = Disk::with_room(100);
    let _sink = JsonLines::new(disk.clone());
    assert_eq!(disk.lines().len(), 1);

    let lost = dropped(&open(Options::new().sink(JsonLines::new(Disk::with_room(0)))));
    assert_eq!((lost.count(), lost.cause().kind()), (0, ErrorKind::StorageFull));
}

#[test]
fn text_is_written_at_once_unless_it_is_buffered() {
    let (prompt, buffered) = (Disk::with_room(1000), Disk::with_room(1000));
    let options = Options::new().sink(Text::new(prompt.clone()));
    let cache = open(options.sink(Text::buffered(buffered.clone())));
    let site = warm_site(&cache);
    assert_eq!((prompt.lines().len(), buffered.lines().len()), (3, 0));
    drop((site, cache));
    assert_eq!(buffered.lines(), prompt.lines());
}

#[test]
fn sinks_that_fail_or_panic_leave_the_others_alone() {
    struct Broken;
    impl Sink for Broken {
        fn record(&mut self, _: &Event) -> io::Result<()> {
            Err(io::Error::other("no carrier"))
        }
    }
    let ring = Ring::new(10);
    let panicky = |event: &Event| assert_eq!(number(event), 0);
    let cache = open(Options::new().sink(Broken).sink(panicky).sink(ring.clone()));
    emit(&cache, [0, 1, 0]);
    assert_eq!(numbers(&ring), [0, 1, 0]);
    assert_eq!(dropped(&cache).to_string(), "5 events were dropped: no carrier");
}

#[test]
fn a_sink_that_causes_an_event_for_each_event_is_cut_short() {
    static OWN: OnceLock<Weak<Cache>> = OnceLock::new();
    let echo = |heard: &Event| {
        if let Some(cache) = OWN.get().and_then(Weak::upgrade) {
            emit(&cache, [number(heard) + 1]);
            _ = cache.flush();
        }
    };
    let ring = Ring::new(100);
    let cache = Arc::new(open(Options::new().sink(echo).sink(ring.clone())));
    let (_site, id) = warm_site(&cache);
    ring.take();
    OWN.set(Arc::downgrade(&cache)).unwrap();
    cache.clear(id).unwrap();
    assert_eq!(numbers(&ring), [10, 20, 11, 21, 12, 22, 13, 23]);
    assert_eq!(dropped(&cache).count(), 4);
}

#[test]
fn sinks_that_use_each_others_caches_do_not_deadlock() {
    static CACHES: [OnceLock<Cache>; 2] = [const { OnceLock::new() }; 2];
    static BOTH_INSIDE: Barrier = Barrier::new(2);
    let ring = Ring::new(10);
    for (own, other) in [(0, 1), (1, 0)] {
        let cross = move |heard: &Event| {
            if number(heard) == 0 {
                BOTH_INSIDE.wait();
                emit(CACHES[other].wait(), [1]);
                BOTH_INSIDE.wait();
            }
        };
        CACHES[own].get_or_init(|| open(Options::new().sink(cross).sink(ring.clone())));
    }
    let threads = CACHES.each_ref().map(|cache| thread::spawn(|| emit(cache.wait(), [0])));
    threads.into_iter().for_each(|thread| thread.join().unwrap());
    let mut numbers = numbers(&ring);
    numbers.sort_unstable();
    assert_eq!(numbers, [0, 0, 1, 1]);
}

#[test]
fn a_ring_keeps_the_latest() {
    for (capacity, kept) in [(0, &[][..]), (2, &[3, 4]), (usize::MAX, &[0, 1, 2, 3, 4])] {
        let ring = Ring::new(capacity);
        emit(&open(Options::new().sink(ring.clone())), 0..5);
        assert_eq!(numbers(&ring), kept);
        assert_eq!(ring.overwritten(), 5 - ring.take().len() as u64);
        assert!(ring.events().is_empty());
    }
}

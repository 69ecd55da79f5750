//! Delivery and loss, with made-up events. `asm-tests/observe` has the sinks' formats.

use std::io::{self, ErrorKind, Write};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Barrier, Mutex, OnceLock, Weak};
use std::thread;

use super::{Event, EventKind};
use super::{JsonLines, Ring, Sink, Text, Tracer};
use crate::site::State;

fn event(time_ns: u64) -> Event {
    let kind = EventKind::StateChange { from: State::Monomorphic, to: State::Polymorphic };
    Event { time_ns, thread: 1, site: None, kind, map_text: None }
}

fn times(ring: &Ring) -> Vec<u64> {
    ring.events().iter().map(|event| event.time_ns).collect()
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
        let tracer = Tracer::new(vec![Box::new(JsonLines::new(disk.clone()))]);
        let events: Vec<Event> = (0..if room < 400 { 5 } else { 1000 }).map(event).collect();
        let total = events.len() as u64;
        tracer.emit(&events);
        let dropped = tracer.flush().unwrap_err();
        assert_eq!(dropped.cause().kind(), ErrorKind::StorageFull);
        assert_eq!(disk.whole_events() + dropped.count(), total, "with room for {room}");

        disk.room.store(usize::MAX, Relaxed);
        tracer.emit(&events);
        assert_eq!(tracer.flush().unwrap_err().count(), dropped.count());
        assert_eq!(disk.whole_events() + dropped.count(), 2 * total, "after room for {room}");
        assert_eq!(disk.lines()[0], r#"{"format":"icpatch-events","version":1}"#);
        assert!(!disk.lines().contains(&String::new()));
    }
}

#[test]
fn a_log_without_events_has_its_header_or_reports_why_not() {
    let disk = Disk::with_room(100);
    let _sink = JsonLines::new(disk.clone());
    assert_eq!(disk.lines().len(), 1);

    let tracer = Tracer::new(vec![Box::new(JsonLines::new(Disk::with_room(0)))]);
    let dropped = tracer.flush().unwrap_err();
    assert_eq!((dropped.count(), dropped.cause().kind()), (0, ErrorKind::StorageFull));
}

#[test]
fn text_is_written_at_once_unless_it_is_buffered() {
    let (prompt, buffered) = (Disk::with_room(100), Disk::with_room(100));
    let sinks: Vec<Box<dyn Sink>> =
        vec![Box::new(Text::new(prompt.clone())), Box::new(Text::buffered(buffered.clone()))];
    let tracer = Tracer::new(sinks);
    tracer.emit(&[event(0)]);
    assert_eq!((prompt.lines().len(), buffered.lines().len()), (1, 0));
    drop(tracer);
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
    let panicky = |event: &Event| assert_eq!(event.time_ns, 0);
    let tracer = Tracer::new(vec![Box::new(Broken), Box::new(panicky), Box::new(ring.clone())]);
    tracer.emit(&[event(0), event(1), event(0)]);
    assert_eq!(times(&ring), [0, 1, 0]);
    assert_eq!(tracer.flush().unwrap_err().to_string(), "5 events were dropped: no carrier");
}

#[test]
fn a_sink_that_causes_an_event_for_each_event_is_cut_short() {
    let ring = Ring::new(100);
    let tracer = Arc::new_cyclic(|tracer: &Weak<Tracer>| {
        let tracer = tracer.clone();
        let echo = move |heard: &Event| {
            let tracer = tracer.upgrade().unwrap();
            tracer.emit(&[event(heard.time_ns + 1)]);
            _ = tracer.flush();
        };
        Tracer::new(vec![Box::new(echo), Box::new(ring.clone())])
    });
    tracer.emit(&[event(10), event(20)]);
    assert_eq!(times(&ring), [10, 20, 11, 21, 12, 22, 13, 23]);
    assert_eq!(tracer.flush().unwrap_err().count(), 4);
}

#[test]
fn sinks_that_use_each_others_caches_do_not_deadlock() {
    static TRACERS: [OnceLock<Tracer>; 2] = [const { OnceLock::new() }; 2];
    static BOTH_INSIDE: Barrier = Barrier::new(2);
    let ring = Ring::new(10);
    for (own, other) in [(0, 1), (1, 0)] {
        let cross = move |heard: &Event| {
            if heard.time_ns == 0 {
                BOTH_INSIDE.wait();
                TRACERS[other].wait().emit(&[event(1)]);
                BOTH_INSIDE.wait();
            }
        };
        TRACERS[own].get_or_init(|| Tracer::new(vec![Box::new(cross), Box::new(ring.clone())]));
    }
    let threads =
        TRACERS.each_ref().map(|tracer| thread::spawn(|| tracer.wait().emit(&[event(0)])));
    threads.into_iter().for_each(|thread| thread.join().unwrap());
    let mut times = times(&ring);
    times.sort_unstable();
    assert_eq!(times, [0, 0, 1, 1]);
}

#[test]
fn a_ring_keeps_the_latest() {
    for (capacity, kept) in [(0, &[][..]), (2, &[3, 4]), (usize::MAX, &[0, 1, 2, 3, 4])] {
        let ring = Ring::new(capacity);
        Tracer::new(vec![Box::new(ring.clone())]).emit(&[0, 1, 2, 3, 4].map(event));
        assert_eq!(times(&ring), kept);
        assert_eq!(ring.overwritten(), 5 - ring.take().len() as u64);
        assert!(ring.events().is_empty());
    }
}

//! Every schedule of a hit's instructions among the cache's writes, on the real code.
//!
//! A reader in generated code is only its registers and red zone, so it can be copied. The
//! [`Explorer`] keeps every state that some reader could be paused in. Before and after each write
//! to the site, which it sees as the site's [`Writer`], it starts new readers, and single-steps
//! every state to its end on the processor, keeping each state on the way. One run of the cache
//! therefore meets all the ways to pause a reader, for any time and any number of times.
//!
//! A reader that misses ends there. The site's slow path is the VM's own, so it takes no lock.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use icpatch::{Form, Kind, Name, Options, Position, Sites, State, Validity, Writer};
use test_support::atomic_vm::{ELEMENT, FIELD, Heap, METHOD, ROVING, SPILT, Style, Vm};
use test_support::trap::{Registers, Suspended};
use test_support::{OwnMemory, eager};

use crate::{Protocol, open};

const PAGE: usize = 4096;
const STORED: u64 = u64::MAX;
/// Two cases fit a site, so these are enough to make it megamorphic.
const SHAPES: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Reader {
    thread: Suspended,
    shape: usize,
    /// The oldest version that it may see, given when it started.
    floor: u64,
    has_stored: bool,
}

struct Explorer {
    vm: Vm,
    kind: Kind,
    key: u64,
    /// The site's bytes. Its slow path starts one byte after them.
    site: Range<usize>,
    paused: HashSet<Reader>,
    stack: Vec<u64>,
    hits: usize,
    faults: BTreeSet<&'static str>,
}

impl Explorer {
    /// Lets every reader, old or new, run for any number of instructions.
    fn explore(&mut self) {
        let new = (0..SHAPES).map(|shape| self.start(shape)).collect::<Vec<Reader>>();
        self.paused.extend(new);
        let mut pending: Vec<Reader> = self.paused.iter().copied().collect();
        while let Some(reader) = pending.pop() {
            match self.step(reader) {
                Ok(next) => pending.extend(next.filter(|&next| self.paused.insert(next))),
                Err(fault) => _ = self.faults.insert(fault),
            }
        }
    }

    fn start(&self, shape: usize) -> Reader {
        let mut registers = Registers::new(self.site.start);
        registers.set(libc::REG_RDI, self.vm.receiver(self.vm.object(0, shape)));
        registers.set(libc::REG_RSI, if self.kind.is_keyed() { self.key } else { STORED });
        registers.set(libc::REG_RDX, STORED);
        Reader {
            thread: Suspended::new(registers),
            shape,
            floor: self.vm.floor(shape),
            has_stored: false,
        }
    }

    /// The reader after one more instruction, unless that ends it.
    fn step(&mut self, mut reader: Reader) -> Result<Option<Reader>, &'static str> {
        if reader.thread.registers.is_at(&[0xCC]) {
            return Err("ran freed code");
        }
        let object = self.vm.object(0, reader.shape);
        let before = object.slots.each_ref().map(|slot| slot.load(SeqCst));
        reader.thread.step(&mut self.stack);
        if let Some(at) = object.slots.iter().position(|slot| slot.load(SeqCst) == STORED) {
            object.slots[at].store(before[at], SeqCst);
            reader.has_stored = true;
            if at != Heap::slot(reader.shape, self.key, 0) {
                return Err("stored to the wrong field");
            }
        }
        let address = reader.thread.registers.get(libc::REG_RIP) as usize;
        if address != self.site.end {
            return Ok((address != self.site.end + 1).then_some(reader));
        }
        self.hits += 1;
        let loaded: u64 = reader.thread.registers.get(libc::REG_RAX);
        match self.kind.is_store() {
            true if !reader.has_stored => Err("did not store"),
            false if !self.vm.allows(object, self.key, reader.floor, loaded) => {
                Err("loaded the wrong value")
            }
            _ => Ok(None),
        }
    }
}

/// The VM's own code, which is explored before and after each write.
struct Explored {
    memory: OwnMemory,
    /// `None` until the site is attached.
    explorer: Arc<Mutex<Option<Explorer>>>,
}

// SAFETY: `memory` is a writer, and does the work.
unsafe impl Writer for Explored {
    fn open(&mut self, range: Range<usize>) -> io::Result<*mut u8> {
        self.explorer.lock().unwrap().as_mut().map(Explorer::explore);
        self.memory.open(range)
    }

    fn close(&mut self, range: Range<usize>) {
        self.memory.close(range);
        self.explorer.lock().unwrap().as_mut().map(Explorer::explore);
    }
}

struct Subject {
    style: Style,
    kind: Kind,
    key: u64,
    inline_cases: usize,
    is_far: bool,
}

const LOAD: Subject =
    Subject { style: Style::Narrow, kind: Kind::Load, key: ROVING, inline_cases: 1, is_far: false };

/// A digit is a miss on that shape. `a` to `c` change a shape and invalidate its validity cell, and
/// `A` to `C` its map. `!` clears the site, `*` invalidates everything, and `.` is a safepoint.
const SCRIPT: &str = "0!1.0A0.1a0b1.!0!0.1B1.2a0C2.!1*2.01.A.2.*.";

/// Gives what went wrong in any schedule.
fn explore(subject: &Subject, protocol: Protocol, script: &str) -> BTreeSet<&'static str> {
    let Subject { style, kind, key, inline_cases, is_far } = *subject;
    let options = Options::new().policy(eager().max_cases(2)).code_limit(1 << 20);
    let cache = open(Vm::new(style), options);
    let (vm, thread, _protocol) = (cache.host(), cache.register_thread(), protocol.impose(&cache));

    let template = cache.template(Form::callable(kind).inline_cases(inline_cases)).unwrap();
    let (bytes, mut sites) = (template.bytes(), Sites::new("explored"));
    sites.add(0, &template, Name(key), Position::default());
    sites.set_slow_path(0, bytes.len() + 1);
    let explorer: Arc<Mutex<Option<Explorer>>> = Arc::default();
    let memory = match is_far {
        // The low 2 GiB are out of a rel32's reach of the cache's stubs.
        true => OwnMemory::at_one_of(PAGE, (1 << 30..1 << 31).step_by(PAGE)).unwrap(),
        false => OwnMemory::anywhere(PAGE),
    };
    let start = memory.address();
    let site = start..start + bytes.len();
    memory.write(start, bytes);
    let writer = Explored { memory, explorer: Arc::clone(&explorer) };
    // SAFETY: the writer keeps the memory mapped.
    let function = unsafe { cache.attach(start..start + PAGE, sites, writer) }.unwrap();
    let (id, (paused, hits, faults)) = (function.sites()[0], Default::default());
    let new =
        Explorer { vm: vm.clone(), kind, key, site, paused, stack: vec![0; 1 << 14], hits, faults };
    *explorer.lock().unwrap() = Some(new);

    let mut states: HashSet<State> = HashSet::new();
    for step in script.bytes() {
        let shape = usize::from(step & 7).saturating_sub(usize::from(step > b'9'));
        let object = vm.object(0, shape % SHAPES);
        let change = || match step {
            b'0'..=b'2' if protocol == Protocol::Bystander => {
                let (ticket, case) = (cache.ticket(), vm.case(shape, key));
                // SAFETY: it is the true case.
                unsafe { cache.offer(ticket, id, vm.map(shape), key, &case) }.unwrap();
            }
            b'0'..=b'2' => {
                let value: u64 = object.slots[Heap::slot(shape, key, 0)].load(SeqCst);
                // SAFETY: the operands are the VM's, and this thread is registered.
                unsafe { cache.miss(id, vm.receiver(object), key, value) }.unwrap();
            }
            b'a'..=b'c' => vm.change(shape, || cache.invalidate(Validity(shape as u64)).unwrap()),
            b'A'..=b'C' => vm.change(shape, || cache.invalidate_map(vm.map(shape)).unwrap()),
            b'!' => cache.clear(id).unwrap(),
            b'*' => cache.invalidate_all().unwrap(),
            _ => {}
        };
        protocol.change(change);
        if step == b'.' {
            // `thread` stands for every reader, and each has been run to its end.
            explorer.lock().unwrap().as_mut().unwrap().paused.clear();
            thread.safepoint();
            protocol.change(|| assert_eq!(cache.reclaim(), 0));
        }
        explorer.lock().unwrap().as_mut().unwrap().explore();
        // The reader is paused in a hit, so it makes no call of its own.
        protocol.change(|| _ = states.insert(cache.feedback(id).unwrap().state));
    }
    let Explorer { hits, faults, .. } = explorer.lock().unwrap().take().unwrap();
    assert!(hits > 0 && (script != SCRIPT || states.contains(&State::Megamorphic)));
    faults
}

#[track_caller]
fn is_always_right(subject: Subject) {
    assert_eq!(explore(&subject, Protocol::Sound, SCRIPT), BTreeSet::new());
}

#[test]
fn a_load_is_right_in_every_schedule() {
    is_always_right(LOAD);
    is_always_right(Subject { style: Style::Wide, is_far: true, ..LOAD });
}

#[test]
fn several_inline_cases_are_right_in_every_schedule() {
    is_always_right(Subject { inline_cases: 2, ..LOAD });
}

#[test]
fn a_case_that_is_never_inline_is_right_in_every_schedule() {
    is_always_right(Subject { key: METHOD, ..LOAD });
    is_always_right(Subject { key: SPILT, kind: Kind::Store, ..LOAD });
}

#[test]
fn a_store_is_right_in_every_schedule() {
    is_always_right(Subject { style: Style::Boxed, key: FIELD, kind: Kind::Store, ..LOAD });
}

#[test]
fn a_keyed_access_is_right_in_every_schedule() {
    is_always_right(Subject { kind: Kind::KeyedLoad, ..LOAD });
    is_always_right(Subject { kind: Kind::KeyedStore, key: ELEMENT, ..LOAD });
}

#[test]
fn a_thread_that_has_stopped_the_world_is_right_in_every_schedule_of_a_bystanders_changes() {
    for subject in [LOAD, Subject { key: METHOD, ..LOAD }] {
        assert_eq!(explore(&subject, Protocol::Bystander, SCRIPT), BTreeSet::new());
    }
}

#[test]
fn the_unsound_protocol_goes_wrong_in_some_schedule() {
    let store = Subject { key: FIELD, kind: Kind::Store, ..LOAD };
    for (subject, script, fault) in [
        (LOAD, "0!1", "loaded the wrong value"),
        (store, "0!1", "stored to the wrong field"),
        (LOAD, "01B", "ran freed code"),
    ] {
        assert_eq!(explore(&subject, Protocol::Unsound, script), [fault].into(), "{script}");
        assert_eq!(explore(&subject, Protocol::Sound, script), [].into(), "{script}");
    }
}

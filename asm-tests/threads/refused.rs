//! Other threads go on running while a VM's writer refuses a write, and while the cache takes back
//! the part of it that was done.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use icpatch::{Action, Case, Error, Kind, Name, Options, Position, Room, Sites, Target};
use icpatch::{Validity, Writer};
use test_support::atomic_vm::{SEND, Site, Style, VARIED, Vm, form, frame};
use test_support::trap::{Registers, single_step};
use test_support::{Distance, OwnMemory, eager};

use crate::open;

/// Sites this far apart are opened separately.
const APART: usize = 512 << 10;

/// Refuses each range that starts at the limit or above.
struct Limited(OwnMemory, Arc<AtomicUsize>);

// SAFETY: the memory is a writer, and does the work.
unsafe impl Writer for Limited {
    fn open(&mut self, range: Range<usize>) -> io::Result<*mut u8> {
        let is_refused = range.start >= self.1.load(SeqCst);
        if is_refused { Err(io::ErrorKind::PermissionDenied.into()) } else { self.0.open(range) }
    }

    fn close(&mut self, range: Range<usize>) {
        self.0.close(range);
    }
}

#[test]
fn a_gate_is_whole_at_each_store_that_takes_its_closing_back() {
    let cache = open(Vm::new(Style::Narrow), Options::new().policy(eager()).code_limit(1 << 20));
    let (_thread, vm) = (cache.register_thread(), cache.host());
    vm.methods.install(&cache);
    let memory = OwnMemory::new(2 * APART, vm.methods.anchor(), Distance::Near);
    let (start, limit) = (memory.address(), Arc::new(AtomicUsize::new(usize::MAX)));
    let template = cache.template(form(Kind::Load, VARIED).room_for(Room::Any)).unwrap();
    let (code, mut sites) = frame(&template, Kind::Load, VARIED);
    sites.add(APART, &template, Name(VARIED), Position::default());
    [start, start + APART].into_iter().for_each(|at| memory.write(at, &code));
    let entries = start + 2 * APART - sites.tail_size()..start + 2 * APART;
    let (range, writer) = (start..start + 2 * APART, Limited(memory, Arc::clone(&limit)));
    // SAFETY: the writer keeps the memory mapped.
    let function = unsafe { cache.attach(range, sites, writer) }.unwrap();
    for (&id, shape) in function.sites().iter().flat_map(|id| [(id, 0), (id, 1)]) {
        // SAFETY: the receiver is the VM's, and this thread is registered.
        unsafe { cache.miss(id, vm.receiver(vm.object(0, shape)), 0, 0) }.unwrap();
    }
    let stub = cache.stub_listing(function.sites()[0]).unwrap().unwrap().address();

    // SAFETY: it is the first word of the memory.
    let gate = || unsafe { (start as *const [u8; 8]).read_volatile() };
    // The cache may be inside the allocator, so this must not grow.
    let (open, mut seen) = (gate(), Vec::with_capacity(16));
    let between = |_: &mut Registers| {
        seen.extend(Some(gate()).filter(|now| now != seen.last().unwrap_or(&open)));
        true
    };
    limit.store(start + APART, SeqCst);
    assert!(matches!(single_step(between, || cache.invalidate_all()), Err(Error::StillCached(_))));

    assert_eq!(seen.last(), Some(&open), "the gate is closed, and then opened again");
    for word @ [opcode, a, b, c, d, ..] in seen {
        let to = (start + 5).wrapping_add_signed(i32::from_le_bytes([a, b, c, d]) as isize);
        let is_closed = opcode == 0xE9 && (to == stub || entries.contains(&to));
        assert!(word == open || is_closed, "a thread could fetch {word:02x?}");
    }
}

#[test]
fn a_target_is_not_freed_while_a_site_that_could_not_be_written_calls_it() {
    let cache = open(Vm::new(Style::Narrow), Options::new().policy(eager()).code_limit(1 << 20));
    let (_thread, vm) = (cache.register_thread(), cache.host());
    let target = cache.install(vec![0xC3], Sites::new("target")).unwrap();
    let memory = OwnMemory::new(1, target.address(), Distance::Near);
    let site = Site::attached(&cache, form(Kind::Call, SEND), Kind::Call, SEND, memory.clone());
    let case = Case::new(Action::Call(Target::new(target.address())));
    // SAFETY: the site never runs.
    unsafe { cache.offer(cache.ticket(), site.unwrap().id(), vm.map(0), 0, &case) }.unwrap();

    // SAFETY: nothing runs it.
    let free = || unsafe { cache.free(&target) };
    memory.refuse_writes(true);
    (0..2).for_each(|_| assert!(matches!(free(), Err(Error::StillCached(_)))));
    memory.refuse_writes(false);
    let opens = memory.opens();
    free().unwrap();
    assert_eq!(memory.opens(), opens + 1, "the site is written first");
}

#[test]
fn a_target_that_could_not_be_replaced_is_gone_after_the_next_invalidation() {
    let cache = open(Vm::new(Style::Narrow), Options::new().policy(eager()).code_limit(1 << 20));
    let (_thread, methods) = (cache.register_thread(), &cache.host().methods);
    methods.install(&cache);
    let memory = OwnMemory::new(1, methods.anchor(), Distance::Near);
    let site = Site::attached(&cache, form(Kind::Call, SEND), Kind::Call, SEND, memory.clone());
    let site = site.unwrap();
    site.check(&cache, 0, SEND);
    memory.refuse_writes(true);
    assert!(matches!(methods.recompile(&cache, 0), Err(Error::StillCached(_))));
    memory.refuse_writes(false);
    cache.invalidate(Validity(u64::MAX)).unwrap();
    site.check(&cache, 0, SEND);
}

//! A VM written against icpatch 0.1.0. Never edit it: if it fails, the library has broken a promise.
//!
//! It asserts only what that release documents, and sets each figure of the policy that it needs.

use std::io::{self, Write};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Barrier, Mutex};
use std::{ptr, thread};

use icpatch::Register::{EAX, ECX, RAX, RCX, RDI, RDX, RSI};
use icpatch::asm::{Assembler, Disp32, Imm32, Imm64, Rel32};
use icpatch::iced_x86::{Code, Instruction, MemoryOperand};
use icpatch::trace::{JsonLines, Ring, Sink, Text, Tracing, V8Log};
use icpatch::{
    Access, Action, Batch, Cache, Case, CodeSpace, DataCell, Error, Event, EventKind, Form,
    Function, Host, Key, Kind, Layout, Lookup, Map, MapWord, Mode, Name, Options, Outcome, Policy,
    Position, Reason, Reference, SiteId, Sites, Slot, State, Strategy, Tag, Validity, Verdict,
    Writer,
};

const X: Name = Name(1);
const Y: Name = Name(2);
/// No object has this property itself. All inherit it from the prototype's first field.
const INHERITED: Name = Name(3);
const PROTOTYPE: Validity = Validity(1);

const LAYOUT: Layout = Layout::new(Tag::none(), MapWord::bits32(0, u32::MAX));
const XY: u32 = 1;
const YX: u32 = 2;

#[repr(C)]
struct Object {
    map: u32,
    fields: [AtomicU64; 2],
}

/// An object that is never freed.
fn point(map: u32, x: u64, y: u64) -> u64 {
    let fields = if map == XY { [x, y] } else { [y, x] }.map(AtomicU64::new);
    Box::into_raw(Box::new(Object { map, fields })) as u64
}

fn object(value: u64) -> &'static Object {
    // SAFETY: every receiver comes from `point`.
    unsafe { &*(value as *const Object) }
}

#[derive(Default)]
struct Vm {
    prototype: AtomicU64,
    /// Calls of `lookup` and `perform`. A hit makes neither.
    calls: AtomicU64,
}

impl Vm {
    /// The object that has `name`, and which of its fields that is.
    fn find(&self, receiver: u64, name: Name) -> (u64, usize) {
        self.calls.fetch_add(1, SeqCst);
        if name == INHERITED {
            return (self.prototype.load(SeqCst), 0);
        }
        (receiver, usize::from((name == X) != (object(receiver).map == XY)))
    }

    #[track_caller]
    fn assert_hits(&self, mut access: impl FnMut() -> u64, value: u64) {
        let before = self.calls.load(SeqCst);
        assert_eq!(access(), value);
        assert_eq!(self.calls.load(SeqCst), before, "a hit does not reach the host");
    }
}

fn slot(index: usize) -> Slot {
    Slot::InObject(8 + 8 * index as i64)
}

// SAFETY: `LAYOUT` describes `Object`, maps never change, and whoever replaces the prototype
// invalidates `PROTOTYPE` or tells `visit`.
unsafe impl<M: Mode> Host<M> for Vm {
    fn lookup(&self, lookup: &Lookup<'_>) -> Case {
        let Key::Name(name) = lookup.key() else { return Case::uncacheable("an index") };
        let (holder, index) = self.find(lookup.receiver(), name);
        if name == INHERITED {
            return Case::new(Action::Inherited { holder, slot: slot(index) })
                .valid_while(PROTOTYPE);
        }
        Case::field(slot(index))
    }

    fn perform(&self, _: &Cache<Self, M>, access: &Access<'_>) -> u64 {
        let (holder, index) = self.find(access.receiver(), Name(access.key_word()));
        let field = &object(holder).fields[index];
        if let Some(value) = access.value() {
            field.store(value, SeqCst);
        }
        field.load(SeqCst)
    }

    fn name(&self, name: Name) -> String {
        ["x", "y", "inherited"][name.0 as usize - 1].to_owned()
    }
}

/// Sites learn at their first miss, and never back off or give up.
fn options() -> Options {
    let policy = Policy::new().warm_up(0).max_cases(4).back_off_after(255).give_up_after(None);
    Options::new().policy(policy)
}

fn new_cache() -> Cache<Vm> {
    Cache::new(LAYOUT, Vm::default(), options()).unwrap()
}

type Load = extern "C" fn(u64) -> u64;

fn callable_load<M: Mode>(cache: &Cache<Vm, M>, name: Name) -> (Load, SiteId) {
    let template = cache.template(Form::callable(Kind::Load)).unwrap();
    let stub = cache.callable(&template, name, "get", Position::new(3, 7)).unwrap();
    // SAFETY: this is the type of a callable load, and no test calls it after its cache is gone.
    (unsafe { stub.as_fn() }, stub.sites()[0])
}

/// Takes a load of `y` through two maps.
#[track_caller]
fn assert_learns(cache: &Cache<Vm>, site: SiteId, get_y: impl Fn(u64) -> u64) {
    assert_eq!(cache.feedback(site).unwrap().state, State::Uninitialized);
    for (map, state) in [(XY, State::Monomorphic), (YX, State::Polymorphic)] {
        assert_eq!(get_y(point(map, 1, 2)), 2);
        assert_eq!(cache.feedback(site).unwrap().state, state);
    }
    for map in [XY, YX] {
        cache.host().assert_hits(|| get_y(point(map, 3, 4)), 4);
    }
    let cases = cache.feedback(site).unwrap().cases;
    let first = cases.iter().find(|case| case.map == Map(XY.into())).unwrap();
    assert_eq!((cases.len(), first.action, first.inline), (2, Action::Field(slot(1)), true));
}

#[track_caller]
fn assert_function_learns(cache: &Cache<Vm>, function: &Function) {
    // SAFETY: the code takes a receiver in rdi and returns a word.
    let get_y: Load = unsafe { function.as_fn() };
    assert_learns(cache, function.sites()[0], |receiver| get_y(receiver));
    // SAFETY: it has returned, and is not called again.
    unsafe { cache.free(function) }.unwrap();
    assert!(matches!(cache.feedback(function.sites()[0]), Err(Error::Gone)));
}

#[test]
fn inline_with_our_assembler() {
    let cache = new_cache();
    let template = cache.template(Form::load(RDI, RAX)).unwrap();
    let (mut asm, mut sites) = (Assembler::new(), Sites::new("get_y"));
    sites.emit(&mut asm, &template, Y, Position::new(1, 1));
    asm.emit(Instruction::with(Code::Retnq));
    assert_function_learns(&cache, &cache.install(asm.finish().unwrap(), sites).unwrap());
}

fn foreign_code(cache: &Cache<Vm>) -> (Vec<u8>, Sites) {
    let template = cache.template(Form::load(RAX, RAX)).unwrap();
    let (mut code, mut sites) = (vec![0x48, 0x89, 0xf8], Sites::new("get_y")); // mov rax, rdi
    code.extend(template.padding(code.len()));
    sites.add(code.len(), &template, Y, Position::default());
    code.extend(template.bytes());
    code.push(0xc3); // ret
    (code, sites)
}

#[test]
fn inline_as_bytes_from_another_assembler() {
    let cache = new_cache();
    let (code, sites) = foreign_code(&cache);
    assert_function_learns(&cache, &cache.install(code, sites).unwrap());
}

// Declared here, so that this program does not rest on the library's choice of dependencies.
unsafe extern "C" {
    fn mmap(at: *mut u8, size: usize, protection: i32, flags: i32, fd: i32, offset: i64)
    -> *mut u8;
    fn mprotect(at: *mut u8, size: usize, protection: i32) -> i32;
}
const READ_WRITE: i32 = 3;
const READ_EXECUTE: i32 = 5;
const PRIVATE_ANONYMOUS: i32 = 0x22;

struct Pages(Range<usize>);

impl Pages {
    fn protect(&self, protection: i32) {
        // SAFETY: the pages are mapped for good, and no other thread runs them.
        assert_eq!(unsafe { mprotect(self.0.start as *mut u8, self.0.len(), protection) }, 0);
    }
}

// SAFETY: the code is writable from `open` to `close`, and executable afterwards.
unsafe impl Writer for Pages {
    fn open(&mut self, range: Range<usize>) -> io::Result<*mut u8> {
        self.protect(READ_WRITE);
        Ok(range.start as *mut u8)
    }

    fn close(&mut self, _: Range<usize>) {
        self.protect(READ_EXECUTE);
    }
}

#[test]
fn attached_to_our_own_memory() {
    let cache = new_cache();
    let (code, sites) = foreign_code(&cache);
    let size = code.len() + sites.tail_size();
    // SAFETY: the mapping is new, has room for the code and its tail, and is never unmapped.
    let function = unsafe {
        let start = mmap(ptr::null_mut(), size, READ_WRITE, PRIVATE_ANONYMOUS, -1, 0);
        assert_ne!(start as isize, -1);
        start.copy_from(code.as_ptr(), code.len());
        let pages = Pages(start as usize..start as usize + size);
        pages.protect(READ_EXECUTE);
        let function = cache.attach(pages.0.clone(), sites, pages).unwrap();
        assert_eq!(function.address(), start as usize);
        function
    };
    assert_function_learns(&cache, &function);
}

fn assert_slow_path_learns(slow: extern "C" fn(u64, &Cache<Vm>, SiteId) -> u64) {
    let cache = new_cache();
    // With rdx as the first scratch register, the site's id arrives as the third argument.
    let template = cache.template(Form::load(RDI, RAX).scratch(RDX, RCX)).unwrap();
    let (mut asm, mut sites) = (Assembler::new(), Sites::new("get_y"));
    let site = sites.emit(&mut asm, &template, Y, Position::default());
    asm.emit(Instruction::with(Code::Retnq));
    sites.set_slow_path(site, asm.offset());
    asm.emit(Instruction::with2(Code::Mov_r64_imm64, RAX, slow as *const () as u64));
    asm.emit(Instruction::with1(Code::Jmp_rm64, RAX));
    let function = cache.install(asm.finish().unwrap(), sites).unwrap();
    // SAFETY: the code takes a receiver and the cache, and returns a word.
    let get_y: extern "C" fn(u64, &Cache<Vm>) -> u64 = unsafe { function.as_fn() };
    assert_learns(&cache, function.sites()[site], |receiver| get_y(receiver, &cache));
}

#[test]
fn our_own_slow_path_with_miss() {
    static MISSES: AtomicU64 = AtomicU64::new(0);
    extern "C" fn slow(receiver: u64, cache: &Cache<Vm>, site: SiteId) -> u64 {
        MISSES.fetch_add(1, SeqCst);
        // SAFETY: the receiver is an object.
        unsafe { cache.miss(site, receiver, 0, 0) }.unwrap()
    }
    assert_slow_path_learns(slow);
    assert_eq!(MISSES.load(SeqCst), 2);
}

#[test]
fn our_own_slow_path_with_ticket_and_offer() {
    static MISSES: AtomicU64 = AtomicU64::new(0);
    extern "C" fn slow(receiver: u64, cache: &Cache<Vm>, site: SiteId) -> u64 {
        MISSES.fetch_add(1, SeqCst);
        let ticket = cache.ticket();
        let (_, index) = cache.host().find(receiver, Y);
        let map = Map(object(receiver).map.into());
        // SAFETY: `lookup` would give this case.
        let attempt = unsafe { cache.offer(ticket, site, map, Y.0, &Case::field(slot(index))) };
        assert!(attempt.unwrap().cached);
        object(receiver).fields[index].load(SeqCst)
    }
    assert_slow_path_learns(slow);
    assert_eq!(MISSES.load(SeqCst), 2);

    let cache = new_cache();
    let (_, site) = callable_load(&cache, X);
    let ticket = cache.ticket();
    cache.invalidate(PROTOTYPE).unwrap();
    // SAFETY: `lookup` would give this case.
    let late = unsafe { cache.offer(ticket, site, Map(XY.into()), X.0, &Case::field(slot(0))) };
    assert_eq!(late.unwrap().outcome.reason(), Some(Reason::Stale));
    assert!(cache.feedback(site).unwrap().cases.is_empty());
}

#[test]
fn callable_stubs() {
    let cache = new_cache();
    let (get_y, site) = callable_load(&cache, Y);
    assert_learns(&cache, site, |receiver| get_y(receiver));

    let stub = |kind| {
        let template = cache.template(Form::callable(kind)).unwrap();
        cache.callable(&template, Y, "access", Position::default()).unwrap()
    };
    // SAFETY: these are the types of a callable store and a callable keyed load.
    let (set_y, get): (extern "C" fn(u64, u64), extern "C" fn(u64, u64) -> u64) =
        unsafe { (stub(Kind::Store).as_fn(), stub(Kind::KeyedLoad).as_fn()) };
    let receiver = point(YX, 1, 2);
    for y in 10..13 {
        set_y(receiver, y);
        assert_eq!([get(receiver, X.0), get(receiver, Y.0)], [1, y]);
    }
    cache.host().assert_hits(|| get(receiver, Y.0), 12);
}

const SLOW: u64 = 0x510;

/// One of the two tests of a cell that `DataCell` documents. It gives `SLOW` if that fails.
fn cell_test(space: &CodeSpace, packed: bool) -> extern "C" fn(u64, &DataCell) -> u64 {
    let at = |base, offset: i32| MemoryOperand::with_base_displ(base, offset.into());
    let mut asm = Assembler::new();
    let slow = asm.label();
    if packed {
        asm.emit(Instruction::with2(Code::Mov_r64_rm64, RAX, at(RSI, DataCell::INLINE)));
        asm.emit(Instruction::with2(Code::Cmp_r32_rm32, EAX, at(RDI, 0)));
        asm.branch(Code::Jne_rel32_64, slow);
        asm.emit(Instruction::with2(Code::Shr_rm64_imm8, RAX, 32));
    } else {
        asm.emit(Instruction::with2(Code::Mov_r64_rm64, RAX, at(RSI, DataCell::RECORD)));
        asm.emit(Instruction::with2(Code::Mov_r64_rm64, RCX, at(RAX, DataCell::RECORD_MAP)));
        asm.emit(Instruction::with2(Code::Cmp_r32_rm32, ECX, at(RDI, 0)));
        asm.branch(Code::Jne_rel32_64, slow);
        asm.emit(Instruction::with2(Code::Mov_r32_rm32, EAX, at(RAX, DataCell::RECORD_SLOT)));
    }
    asm.emit(Instruction::with2(Code::Mov_r64_rm64, RAX, MemoryOperand::with_base_index(RDI, RAX)));
    asm.emit(Instruction::with(Code::Retnq));
    asm.bind(slow);
    asm.emit(Instruction::with2(Code::Mov_r32_imm32, EAX, SLOW));
    asm.emit(Instruction::with(Code::Retnq));
    // SAFETY: the code has this type, and the space outlives its use.
    unsafe { space.install(asm.finish().unwrap(), "cell_test").unwrap().as_fn() }
}

#[test]
fn data_cells() {
    let cache = Cache::new(LAYOUT, Vm::default(), options().strategy(Strategy::Data)).unwrap();
    assert!(matches!(cache.template(Form::load(RDI, RAX)), Err(Error::NoExecutableMemory)));
    let load = cache.cell(Kind::Load, Y, "get_y", Position::default()).unwrap();
    let store = cache.cell(Kind::Store, Y, "set_y", Position::default()).unwrap();
    let space = CodeSpace::new(Options::new()).unwrap();
    let tests = [cell_test(&space, true), cell_test(&space, false)];
    let inline = |receiver| tests.map(|test| test(receiver, load));

    let receiver = point(XY, 1, 2);
    assert_eq!(inline(receiver), [SLOW; 2]);
    // SAFETY: the cell is this cache's and of this kind, and the receivers are objects.
    assert_learns(&cache, load.site(), |receiver| unsafe { cache.load(load, receiver) });
    for y in 10..13 {
        // SAFETY: as above.
        unsafe { cache.store(store, receiver, y) };
        assert_eq!(inline(receiver), [y; 2]);
    }
    assert_eq!(inline(point(YX, 1, 2)), [SLOW; 2]);
    cache.invalidate_map(Map(XY.into())).unwrap();
    assert_eq!(inline(receiver), [SLOW; 2]);

    let site = load.site();
    // SAFETY: the cell is not used again.
    unsafe { cache.free_cell(site) }.unwrap();
    assert!(matches!(cache.feedback(site), Err(Error::Gone)));
}

#[test]
fn invalidation() {
    let cache = new_cache();
    let (get, site) = callable_load(&cache, INHERITED);
    let (vm, receiver) = (cache.host(), point(XY, 1, 2));
    let ways: [&dyn Fn() -> Result<(), Error>; 5] = [
        &|| cache.invalidate(PROTOTYPE),
        &|| cache.invalidate_map(Map(XY.into())),
        &|| cache.invalidate_all(),
        &|| cache.clear(site),
        &|| cache.disable(site),
    ];
    vm.prototype.store(point(XY, 10, 0), SeqCst);
    for (value, invalidate) in (10..).zip(ways) {
        assert_eq!(get(receiver), value);
        vm.assert_hits(|| get(receiver), value);
        vm.prototype.store(point(XY, value + 1, 0), SeqCst);
        invalidate().unwrap();
        assert!(cache.feedback(site).unwrap().cases.is_empty());
    }
    assert_eq!(get(receiver), 15);
    assert!(cache.feedback(site).unwrap().cases.is_empty(), "a disabled site learns nothing");
}

/// Moves the prototype as a collector would, and gives the visitor that says so.
fn move_prototype(vm: &Vm) -> impl FnMut(Reference) -> Verdict {
    let old = vm.prototype.load(SeqCst);
    let new = point(XY, object(old).fields[0].swap(0xdead, SeqCst), 0);
    vm.prototype.store(new, SeqCst);
    move |reference| match reference {
        Reference::Holder(holder) if holder == old => Verdict::Move(new),
        Reference::Map(map) if map == Map(YX.into()) => Verdict::Clear,
        _ => Verdict::Keep,
    }
}

#[test]
fn collection() {
    let cache = new_cache();
    let (get, site) = callable_load(&cache, INHERITED);
    cache.host().prototype.store(point(XY, 5, 0), SeqCst);
    assert_eq!([get(point(XY, 1, 2)), get(point(YX, 1, 2))], [5, 5]);
    // SAFETY: the prototype has moved to where the visitor says.
    unsafe { cache.visit(move_prototype(cache.host())) }.unwrap();
    let maps: Vec<Map> = cache.feedback(site).unwrap().cases.iter().map(|case| case.map).collect();
    assert_eq!(maps, [Map(XY.into())]);
    cache.host().assert_hits(|| get(point(XY, 1, 2)), 5);
}

#[test]
fn shared_mode() {
    const THREADS: usize = 3;
    let cache = Cache::shared(LAYOUT, Vm::default(), options()).unwrap();
    let vm = cache.host();
    vm.prototype.store(point(XY, 5, 0), SeqCst);
    let (get_y, _) = callable_load(&cache, Y);
    let (get_inherited, site) = callable_load(&cache, INHERITED);
    let barrier = Barrier::new(THREADS + 1);

    // Results are checked after the last barrier, so that a failure leaves no thread waiting.
    let run = || {
        let thread = cache.register_thread();
        let points = [point(XY, 1, 2), point(YX, 3, 4)];
        let mut sums = [0; 2];
        for sum in &mut sums {
            for receiver in points.repeat(500) {
                *sum += get_y(receiver) + get_inherited(receiver);
                thread.safepoint();
            }
            thread.blocking(|| [barrier.wait(), barrier.wait()]);
        }
        sums
    };
    let (sums, results, kept) = thread::scope(|scope| {
        let threads = [(); THREADS].map(|()| scope.spawn(run));
        let mut results: Vec<_> = (0..20).map(|_| cache.invalidate_map(Map(YX.into()))).collect();
        barrier.wait();
        vm.prototype.store(point(XY, 7, 0), SeqCst);
        results.push(cache.invalidate(PROTOTYPE));
        barrier.wait();
        barrier.wait();
        // SAFETY: the other threads have stepped out, and the visitor says where the prototype is.
        results.push(unsafe { cache.world_is_stopped().visit(move_prototype(vm)) });
        let kept = cache.feedback(site);
        barrier.wait();
        (threads.map(|thread| thread.join().unwrap()), results, kept)
    });
    assert!(results.iter().all(Result::is_ok), "{results:?}");
    assert_eq!(sums, [[500 * (2 + 4 + 2 * 5), 500 * (2 + 4 + 2 * 7)]; THREADS]);
    let kept: Vec<_> = kept.unwrap().cases.iter().map(|case| (case.map, case.action)).collect();
    let moved = Action::Inherited { holder: vm.prototype.load(SeqCst), slot: slot(0) };
    assert_eq!(kept, [(Map(XY.into()), moved)]);

    let thread = cache.register_thread();
    vm.assert_hits(|| get_inherited(point(XY, 1, 2)), 7);
    drop(thread);
    assert_eq!(cache.reclaim(), 0);
}

#[test]
fn the_patching_assembler() {
    // words[0] + 1 + 10, and then a jump to a return.
    let mut asm = Assembler::new();
    let (done, negate) = (asm.label(), asm.label());
    let word = MemoryOperand::with_base(RDI);
    let offset = asm.patchable::<Disp32>(Instruction::with2(Code::Mov_r64_rm64, RAX, word));
    let small = asm.patchable::<Imm32>(Instruction::with2(Code::Add_rm64_imm32, RAX, 1));
    let large = asm.patchable::<Imm64>(Instruction::with2(Code::Mov_r64_imm64, RCX, 10u64));
    asm.emit(Instruction::with2(Code::Add_r64_rm64, RAX, RCX));
    let exit: icpatch::asm::Field<Rel32> = asm.patchable_branch(Code::Jmp_rel32_64, done);
    asm.bind(negate);
    asm.emit(Instruction::with1(Code::Neg_rm64, RAX));
    asm.bind(done);
    asm.emit(Instruction::with(Code::Retnq));
    let code = asm.finish().unwrap();
    let negate = code.offset_of(negate).unwrap();

    let space = CodeSpace::new(Options::new()).unwrap();
    let function = space.install(code, "sum").unwrap();
    // SAFETY: the code takes two words by reference, and returns one.
    let sum: extern "C" fn(&[i64; 2]) -> i64 = unsafe { function.as_fn() };
    let words = [100, 200];
    assert_eq!(sum(&words), 111);
    space.patch(&function, small, 2).unwrap();
    assert_eq!(sum(&words), 112);

    let mut batch = Batch::new();
    batch.set(&function, offset, 8);
    batch.set(&function, small, 1 << 40);
    batch.set(&function, large, 1 << 40);
    batch.set(&function, exit, function.address() + negate);
    assert_eq!(space.apply(&batch), [Ok(()), Err(Reason::OutOfRange), Ok(()), Ok(())]);
    assert_eq!(sum(&words), -(202 + (1 << 40)));

    // SAFETY: it has returned, and is not called again.
    unsafe { space.free(&function) }.unwrap();
    assert!(space.patch(&function, small, 3).is_err());
}

/// Text that a sink or a subscriber writes, and a test reads.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl Log {
    fn lines(&self) -> Vec<String> {
        String::from_utf8_lossy(&self.0.lock().unwrap()).lines().map(str::to_owned).collect()
    }

    #[track_caller]
    fn assert_one_line_has(&self, parts: &[&str]) {
        let lines = self.lines();
        let found = lines.iter().filter(|line| parts.iter().all(|part| line.contains(part)));
        assert_eq!(found.count(), 1, "{parts:?} in {lines:#?}");
    }
}

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl tracing::Subscriber for Log {
    fn enabled(&self, metadata: &tracing::Metadata<'_>) -> bool {
        metadata.target() == "icpatch"
    }

    fn event(&self, event: &tracing::Event<'_>) {
        let mut line = event.metadata().level().to_string();
        event.record(&mut |key: &tracing::field::Field, value: &dyn std::fmt::Debug| {
            line += &format!(" {key}={value:?}");
        });
        writeln!(self.clone(), "{line}").unwrap();
    }

    fn new_span(&self, _: &tracing::span::Attributes<'_>) -> tracing::span::Id {
        tracing::span::Id::from_u64(1)
    }
    fn record(&self, _: &tracing::span::Id, _: &tracing::span::Record<'_>) {}
    fn record_follows_from(&self, _: &tracing::span::Id, _: &tracing::span::Id) {}
    fn enter(&self, _: &tracing::span::Id) {}
    fn exit(&self, _: &tracing::span::Id) {}
}

/// A sink of our own, which loses each patch.
struct Lossy;

impl Sink for Lossy {
    fn record(&mut self, event: &Event) -> io::Result<()> {
        match event.kind {
            EventKind::Patch(_) => Err(io::Error::other("no room")),
            _ => Ok(()),
        }
    }
}

#[test]
fn sinks() {
    let [text, buffered, json, v8, traced] = [(); 5].map(|()| Log::default());
    let (ring, seen) = (Ring::new(1000), Arc::new(Mutex::new(Vec::new())));
    let kept = Arc::clone(&seen);
    let options = options()
        .sink(Text::new(text.clone()))
        .sink(Text::buffered(buffered.clone()))
        .sink(JsonLines::new(json.clone()))
        .sink(V8Log::new(v8.clone()))
        .sink(Tracing::new())
        .sink(Lossy)
        .sink(ring.clone())
        .sink(move |event: &Event| kept.lock().unwrap().push(event.clone()));
    let site = tracing::subscriber::with_default(traced.clone(), || {
        let cache = Cache::new(LAYOUT, Vm::default(), options).unwrap();
        let (get_y, site) = callable_load(&cache, Y);
        assert_eq!([get_y(point(XY, 1, 2)), get_y(point(XY, 3, 4))], [2, 4]);
        assert!(matches!(cache.flush(), Err(Error::Dropped(lost)) if lost.count() == 1));
        site
    });

    text.assert_one_line_has(&["[LoadIC : inline patch y]"]);
    text.assert_one_line_has(&["[LoadIC (0->1)#y]"]);
    assert_eq!(buffered.lines(), text.lines());
    assert_eq!(json.lines()[0], r#"{"format":"icpatch-events","version":1}"#);
    json.assert_one_line_has(&[r#""event":"patch""#, r#""name":"y""#, r#""offset":16"#]);
    traced.assert_one_line_has(&["DEBUG", r#" event="patch""#, r#" name="y""#, " offset=16"]);

    let misses: Vec<String> =
        v8.lines().into_iter().filter(|line| line.starts_with("LoadIC,")).collect();
    let columns: Vec<&str> = misses[0].split(',').collect();
    assert_eq!((misses.len(), columns.len()), (1, 11));
    assert_eq!((&columns[3..7], columns[8]), (&["3", "7", "0", "1"][..], "y"));

    let events = ring.events();
    assert_eq!(events, *seen.lock().unwrap());
    let patches = events.iter().filter_map(|event| match event.kind {
        EventKind::Patch(attempt) => Some((event.site.as_ref()?.id, attempt.outcome)),
        _ => None,
    });
    assert_eq!(patches.collect::<Vec<_>>(), [(site, Outcome::Patched)]);
}

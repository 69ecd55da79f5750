//! One site, embedded in any of the ways that there are, behind one way to run it.

use std::fmt;

use icpatch::Register::{R8, R10, RAX, RCX, RDX, RSI};
use icpatch::asm::Assembler;
use icpatch::iced_x86::{Code, Instruction, MemoryOperand};
use icpatch::{Cache, DataCell, Error, Form, Function, Kind, Name, Position, Room, SiteId, Sites};
use icpatch::{State, Target, Template};

use super::calls::{emit_call, emit_resolver};
use super::{NameId, ObjectId, Rig, Vm, Wanted, word_count};
use crate::{Distance, OwnMemory, Registers, TestMode, enter_and_leave};

/// The accesses of a receiver's property, which a cell can do too.
pub const KINDS: [Kind; 6] =
    [Kind::Load, Kind::Store, Kind::KeyedLoad, Kind::KeyedStore, Kind::Address, Kind::KeyedAddress];

pub const CALLS: [Kind; 4] = [Kind::Call, Kind::WordCall, Kind::PairCall, Kind::GlobalCall];
/// The kinds that give a value, and have no receiver.
pub const VALUES: [Kind; 4] = [Kind::WordLoad, Kind::PairLoad, Kind::Global, Kind::GlobalAddress];

/// The arguments of a C function, which is what a site with its own slow path sits in.
const ARGUMENTS: Registers = Registers { keeps_vectors: false, ..Registers::USUAL };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Embedding {
    /// In a function that checks every register, in the cache's memory or the VM's.
    Inline {
        registers: Registers,
        cases: usize,
        own_memory: Option<Distance>,
    },
    /// With the VM's own slow path, which calls `offer`, or else `miss`.
    SlowPath {
        offers: bool,
        own_memory: Option<Distance>,
    },
    Stub,
    Cell,
}

impl Embedding {
    pub const INLINE: Self = Self::inline(Registers::USUAL, 1);
    pub const THREE_WAYS: [Self; 3] = [Self::INLINE, Self::Stub, Self::Cell];

    pub const fn inline(registers: Registers, cases: usize) -> Self {
        Self::Inline { registers, cases, own_memory: None }
    }

    pub const fn attached(distance: Distance) -> Self {
        Self::Inline { registers: Registers::USUAL, cases: 1, own_memory: Some(distance) }
    }
}

/// What a site in code is asked for beside its kind and registers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Style {
    pub rooms: &'static [Room],
    /// A callable stub's call is a tail call, whatever this says.
    pub is_tail: bool,
    pub has_callee: bool,
}

impl Style {
    pub const CALLEE: Self = Self { rooms: &[], is_tail: false, has_callee: true };

    pub const fn room(rooms: &'static [Room]) -> Self {
        Self { rooms, is_tail: false, has_callee: false }
    }

    pub fn apply(self, form: Form, callee: icpatch::Register) -> Form {
        let form = self.rooms.iter().copied().fold(form, Form::room_for);
        let form = if self.is_tail { form.tail() } else { form };
        if self.has_callee { form.callee(callee) } else { form }
    }
}

pub struct Site {
    pub id: SiteId,
    pub kind: Kind,
    /// The site's name, or the key that a keyed site is usually given.
    pub name: NameId,
    pub embedding: Embedding,
    pub style: Style,
    pub function: Option<Function>,
    pub memory: Option<OwnMemory>,
    pub cell: *const DataCell,
    _slow_path: Option<Box<SlowPath>>,
}

impl Site {
    /// The first site of a function that has the callable form, and is named `x`.
    pub fn callable(function: Function, kind: Kind) -> Self {
        Self {
            id: function.sites()[0],
            kind,
            name: super::X,
            embedding: Embedding::Stub,
            style: Style::default(),
            function: Some(function),
            memory: None,
            cell: std::ptr::null(),
            _slow_path: None,
        }
    }
}

impl fmt::Debug for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {:?} {:?}", self.kind, self.embedding, self.style)
    }
}

/// What a slow path's handler returns in `rax` and `rdx`: a value, or a target and its callee.
#[repr(C)]
struct Answer(u64, u64);

impl From<Target> for Answer {
    fn from(target: Target) -> Self {
        Self(target.address() as u64, target.callee())
    }
}

struct SlowPath {
    cache: usize,
    kind: Kind,
    name: NameId,
    offers: bool,
}

/// # Safety
/// `path.cache` is a live cache of mode `M`, and the operands are values of its VM.
unsafe extern "C" fn slow_path<M: TestMode>(
    receiver: u64,
    key: u64,
    value: u64,
    site: SiteId,
    path: &SlowPath,
) -> Answer {
    // SAFETY: the caller's promise.
    let cache = unsafe { &*(path.cache as *const Cache<Vm, M>) };
    let (kind, words, vm) = (path.kind, [receiver, key], cache.host());
    if !path.offers && kind.is_call() {
        // SAFETY: the caller's promise.
        return unsafe { cache.miss_call(site, words) }.unwrap().into();
    } else if !path.offers {
        // SAFETY: the caller's promise.
        return Answer(unsafe { cache.miss(site, receiver, key, value) }.unwrap(), 0);
    }
    let ticket = cache.ticket();
    let mut heap = vm.heap();
    let name = if kind.is_keyed() { Name(key) } else { heap.name(path.name) };
    let wanted = heap.wanted(name.0).expect("a live name");
    let found = heap.look_up(kind, words, wanted);
    drop(heap);
    let result = match word_count(kind) {
        _ if kind.is_call() => vm.resolve_slowly(kind, words, name).into(),
        0 => Answer(vm.access_slowly(cache, kind, [receiver, name.0, value]), 0),
        _ => Answer(vm.choose_slowly(kind, words, name), 0),
    };
    if let Some((map, case)) = found {
        // SAFETY: the case was looked up after the ticket was taken.
        _ = unsafe { cache.offer(ticket, site, map, key, &case) };
    }
    result
}

/// A function of one site, whose slow path calls [`slow_path`].
fn emit_with_slow_path<M: TestMode>(
    (asm, sites): (&mut Assembler, &mut Sites<M>),
    template: &Template<M>,
    name: Name,
    style: Style,
    path: &SlowPath,
) {
    let (handler, address) = (slow_path::<M> as *const () as u64, std::ptr::from_ref(path) as u64);
    let mut site = |asm: &mut _| _ = sites.emit(asm, template, name, Position::default());
    if path.kind.is_call() {
        emit_call(asm, style.is_tail, site, &[0xC3]);
        sites.set_slow_path(0, asm.offset());
        return emit_resolver(asm, handler, address);
    }
    let done = asm.label();
    site(asm);
    asm.bind(done);
    asm.emit(Instruction::with(Code::Retnq));

    sites.set_slow_path(0, asm.offset());
    asm.emit(Instruction::with1(Code::Push_r64, RAX));
    asm.emit(Instruction::with2(Code::Mov_r64_rm64, RCX, R10));
    asm.emit(Instruction::with2(Code::Mov_r64_imm64, R8, address));
    asm.emit(Instruction::with2(Code::Mov_r64_imm64, RAX, handler));
    asm.emit(Instruction::with1(Code::Call_rm64, RAX));
    asm.emit(Instruction::with1(Code::Pop_r64, RCX));
    asm.branch(Code::Jmp_rel32_64, done);
}

impl<M: TestMode> Rig<M> {
    pub fn site(&self, embedding: Embedding, kind: Kind, name: NameId) -> Site {
        self.try_site(embedding, kind, name).unwrap()
    }

    pub fn try_site(&self, embedding: Embedding, kind: Kind, name: NameId) -> Result<Site, Error> {
        self.try_styled(embedding, kind, name, Style::default())
    }

    pub fn styled(&self, embedding: Embedding, kind: Kind, name: NameId, style: Style) -> Site {
        self.try_styled(embedding, kind, name, style).unwrap()
    }

    /// An invalidation point has to be `Embedding::Inline`.
    pub fn try_styled(
        &self,
        embedding: Embedding,
        kind: Kind,
        name: NameId,
        style: Style,
    ) -> Result<Site, Error> {
        if kind.is_call() {
            self.compile_functions()?;
        }
        let (word, position) = (self.heap().name(name), Position::new(3, 7));
        let (mut asm, mut sites) = (Assembler::new(), Sites::new("f"));
        let (mut cell, mut path): (*const DataCell, _) = (std::ptr::null(), None);
        let (function, memory) = match embedding {
            Embedding::Cell => {
                cell = self.cell(kind, word, "f", position)?;
                (None, None)
            }
            Embedding::Stub => {
                let data = if kind.is_keyed() { RDX } else { RSI };
                let form =
                    self.with_barrier(Form::callable(kind), kind, Registers { data, ..ARGUMENTS });
                let template = self.template(style.apply(form, RAX))?;
                (Some(self.callable(&template, word, "f", position)?), None)
            }
            Embedding::Inline { registers, cases, own_memory } => {
                let form = self.with_barrier(registers.form(kind), kind, registers);
                let [enter, leave] = enter_and_leave(registers.odd_stack);
                let template =
                    self.template(style.apply(form, registers.data).inline_cases(cases))?;
                let mut site = |asm: &mut _| _ = sites.emit(asm, &template, word, position);
                asm.bytes(enter);
                if kind.is_call() {
                    emit_call(&mut asm, style.is_tail, site, leave);
                } else if kind == Kind::InvalidationPoint {
                    self.emit_point((&mut asm, &mut sites), &template, word, leave);
                } else {
                    site(&mut asm);
                    asm.bytes(leave);
                }
                self.place(asm, sites, own_memory)?
            }
            Embedding::SlowPath { offers, own_memory } => {
                let cache = std::ptr::from_ref::<Cache<Vm, M>>(self) as usize;
                let path = path.insert(Box::new(SlowPath { cache, kind, name, offers }));
                let data = if kind.is_store() { RDX } else { RAX };
                let registers = Registers { data, ..ARGUMENTS };
                let form = self.with_barrier(registers.form(kind), kind, registers);
                let template = self.template(style.apply(form, RAX))?;
                emit_with_slow_path((&mut asm, &mut sites), &template, word, style, path);
                self.place(asm, sites, own_memory)?
            }
        };
        // SAFETY: without a function, there is a cell.
        let id = function.as_ref().map_or_else(|| unsafe { &*cell }.site(), |f| f.sites()[0]);
        Ok(Site { id, kind, name, embedding, style, function, memory, cell, _slow_path: path })
    }

    /// Gives a store a barrier that does what the host's does.
    fn with_barrier(&self, form: Form, kind: Kind, registers: Registers) -> Form {
        if !kind.is_store() {
            return form;
        }
        let (log, s0) = (self.host().barrier.as_ptr() as u64, registers.scratch[0]);
        let word = |number: i64| MemoryOperand::with_base_displ_size(s0, 8 * number, 1);
        let mut asm = Assembler::new();
        asm.emit(Instruction::with2(Code::Mov_r64_imm64, s0, log));
        asm.emit(Instruction::with1(Code::Inc_rm64, word(0)));
        asm.emit(Instruction::with2(Code::Mov_rm64_r64, word(1), registers.receiver));
        asm.emit(Instruction::with2(Code::Mov_rm64_r64, word(2), registers.data));
        form.write_barrier(asm.finish().unwrap().bytes())
    }

    /// An address in the cache's own memory.
    pub fn anchor(&self) -> Result<usize, Error> {
        let function = self.install(vec![0xC3], Sites::new("anchor"))?;
        // SAFETY: it never ran.
        unsafe { self.free(&function) }.map(|()| function.address())
    }

    pub fn place(
        &self,
        asm: Assembler,
        sites: Sites<M>,
        own_memory: Option<Distance>,
    ) -> Result<(Option<Function>, Option<OwnMemory>), Error> {
        let code = asm.finish()?;
        let Some(distance) = own_memory else {
            return Ok((Some(self.install(code, sites)?), None));
        };
        let size = code.bytes().len() + sites.tail_size();
        let memory = OwnMemory::new(size, self.anchor()?, distance);
        memory.write(memory.address(), code.bytes());
        let range = memory.address()..memory.address() + size;
        // SAFETY: the writer keeps the memory mapped.
        let function = unsafe { self.attach(range, sites, memory.clone()) }?;
        Ok((Some(function), Some(memory)))
    }

    /// Frees a site that is not running.
    pub fn free_site(&self, site: Site) {
        // SAFETY: a site is borrowed while it runs, and this is the only way into it.
        unsafe { site.function.as_ref().map_or_else(|| self.free_cell(site.id), |f| self.free(f)) }
            .unwrap();
    }

    /// Runs a site of this rig on words of its heap, and gives its result as it is.
    pub fn run(&self, site: &Site, operands: [u64; 3]) -> u64 {
        let [receiver, key, value] = operands;
        let code = site.function.as_ref().map_or(0, Function::address);
        // SAFETY: each embedding is entered in the way that `try_site` built it for.
        unsafe {
            let call = |second: u64| {
                let code = std::mem::transmute::<usize, extern "C" fn(u64, u64, u64) -> u64>(code);
                code(receiver, second, value)
            };
            match (site.embedding, site.kind) {
                (Embedding::Inline { registers, .. }, kind) if site.style.has_callee => {
                    registers.run_giving(code, kind, operands, true)
                }
                (Embedding::Inline { registers, .. }, kind) => registers.run(code, kind, operands),
                (Embedding::Stub, Kind::Store) => call(value),
                (Embedding::Stub | Embedding::SlowPath { .. }, _) => call(key),
                (Embedding::Cell, Kind::Store) => {
                    self.store(&*site.cell, receiver, value);
                    0
                }
                (Embedding::Cell, Kind::KeyedStore) => {
                    self.keyed_store(&*site.cell, receiver, key, value);
                    0
                }
                (Embedding::Cell, kind) if kind.is_keyed() => {
                    self.keyed_load(&*site.cell, receiver, key)
                }
                (Embedding::Cell, _) => self.load(&*site.cell, receiver),
            }
        }
    }

    /// As `run`, but an address is read through, and a store gives 0.
    pub fn access(&self, site: &Site, receiver: u64, wanted: Wanted, value: u64) -> u64 {
        let key = self.heap().key(wanted);
        match self.run(site, [receiver, key, value]) {
            _ if site.kind.is_store() => 0,
            address if site.kind.is_address() => self.heap().peek(address),
            result => result,
        }
    }

    /// Loads the site's name from `object`.
    pub fn get(&self, site: &Site, object: ObjectId) -> u64 {
        self.set(site, object, 0)
    }

    pub fn set(&self, site: &Site, object: ObjectId, value: u64) -> u64 {
        let receiver = self.heap().receiver(object);
        self.access(site, receiver, Wanted::Name(site.name), value)
    }

    pub fn state(&self, site: &Site) -> State {
        self.feedback(site.id).unwrap().state
    }
}

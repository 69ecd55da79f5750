//! A site in machine code, embedded in any of the ways that there are.

use std::sync::atomic::Ordering::Relaxed;

use icpatch::Register::{R8, R10, RAX, RCX, RDX, RSI};
use icpatch::asm::Assembler;
use icpatch::iced_x86::{Code, Instruction, MemoryOperand};
use icpatch::{
    Cache, Error, Form, Function, Kind, Name, Position, SiteId, Sites, Target, Template,
};

use super::calls::{emit_call, emit_resolver};
use crate::dialect_vm::site::POSITION;
use crate::dialect_vm::{Embedding, NameId, Rig, Site, Style, Vm, X, word_count};
use crate::{Distance, OwnMemory, Registers, TestMode, enter_and_leave};

/// The arguments of a C function, which is what a site with its own slow path sits in.
const ARGUMENTS: Registers = Registers { keeps_vectors: false, ..Registers::USUAL };

impl Embedding {
    pub const INLINE: Self = Self::inline(Registers::USUAL);
    /// For a test to which any one way will do.
    pub const SIMPLEST: Self = Self::Stub;
    pub const EACH_WAY: [Self; 4] = {
        let [first, second] = Self::INLINE_CELLS;
        [Self::INLINE, Self::Stub, first, second]
    };

    pub const fn inline(registers: Registers) -> Self {
        Self::Inline { registers, own_memory: None }
    }

    pub const fn attached(distance: Distance) -> Self {
        Self::Inline { registers: Registers::USUAL, own_memory: Some(distance) }
    }
}

impl Style {
    pub fn apply(self, form: Form, callee: icpatch::Register) -> Form {
        let form = self.rooms.iter().copied().fold(form, Form::room_for);
        let form = if self.is_tail { form.tail() } else { form };
        if self.has_callee { form.callee(callee) } else { form }
    }
}

impl Site {
    /// The first site of a function that has the callable form, and is named `x`.
    pub fn callable(function: Function, kind: Kind) -> Self {
        let site = Self::new(Some(function.sites()[0]), kind, X, Embedding::Stub);
        Self { function: Some(function), ..site }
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
        let case = if vm.is_private(map) { case } else { case.for_any_site() };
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
    pub(crate) fn code_site(
        &self,
        embedding: Embedding,
        kind: Kind,
        name: NameId,
        style: Style,
    ) -> Result<Site, Error> {
        if kind.is_call() {
            self.compile_functions()?;
        }
        let (word, position) = (self.heap().name(name), POSITION);
        let (mut asm, mut sites) = (Assembler::new(), Sites::new("f"));
        let mut path = None;
        let (function, memory) = match embedding {
            Embedding::InlineCell(_) => unreachable!("a cell has no code"),
            Embedding::Stub => {
                let data = if kind.is_keyed() { RDX } else { RSI };
                let form =
                    self.with_barrier(Form::callable(kind), kind, Registers { data, ..ARGUMENTS });
                let template = self.template(style.apply(form, RAX))?;
                (Some(self.callable(&template, word, "f", position)?), None)
            }
            Embedding::Inline { registers, own_memory } => {
                let form = self.with_barrier(registers.form(kind), kind, registers);
                let [enter, leave] = enter_and_leave(registers.odd_stack);
                let template = self.template(style.apply(form, registers.data))?;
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
        let id = function.as_ref().expect("the code is placed").sites()[0];
        let _slow_path = path.map(|path| path as _);
        Ok(Site {
            style,
            function,
            memory,
            _slow_path,
            ..Site::new(Some(id), kind, name, embedding)
        })
    }

    /// Gives a store a barrier that does what the host's does, unless it is to call that.
    fn with_barrier(&self, form: Form, kind: Kind, registers: Registers) -> Form {
        if !kind.is_store() || self.host().lends_barrier.load(Relaxed) {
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

    /// Whether the site calls a routine, at its end or before it tests for a miss.
    pub fn is_routed(&self, site: &Site) -> bool {
        let Some(stub) = self.stub_listing(site.id()).unwrap() else { return false };
        let own = self.site_listing(site.id()).unwrap();
        own.lines().iter().any(|line| {
            let distance = stub.address().wrapping_sub(own.address() + line.offset() + 5) as u32;
            line.bytes().split_first() == Some((&0xE8, &distance.to_le_bytes()[..]))
        })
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

    pub(crate) fn run_code(&self, site: &Site, operands: [u64; 3]) -> u64 {
        let [receiver, key, value] = operands;
        let code = site.function.as_ref().expect("a site in code").address();
        // SAFETY: each embedding is entered in the way that `code_site` built it for.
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
                _ => call(key),
            }
        }
    }
}

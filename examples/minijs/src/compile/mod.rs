//! The baseline compiler: one pass from the tree to x86-64, assembled with dynasmrt.
//!
//! ```text
//! rax        the value of the last expression      rbx   the frame, on the machine's own stack
//! rcx        the second operand                    r13   the machine
//! rdx        scratch                               r14   undefined
//! esi        the number of arguments, at a call    r15   the tag of integers
//! ```
//!
//! Variables and temporaries live in the frame, so no register holds a value across a call or a
//! site, and the collector needs no stack maps. The native stack holds return addresses only.
//! Slow paths are deferred to the end of the function, so that fast ones fall through.

#![expect(clippy::useless_conversion, reason = "dynasm converts each register number")]

/// Assembles into a [`Compiler`].
macro_rules! emit {
    ($compiler:ident $($code:tt)*) => {
        dynasmrt::dynasm!($compiler.code; .arch x64 $($code)*)
    };
}

mod call;
mod cell;
mod expression;
mod function;
mod operator;
mod site;
mod statement;

use std::mem::offset_of;

use anyhow::Result;
use dynasmrt::x64::X64Relocation;
use dynasmrt::{DynamicLabel as Label, DynasmApi, DynasmLabelApi, VecAssembler};

use self::function::Scope;
use self::site::Sites;
use crate::runtime::calls::Original;
use crate::runtime::value::{Header, Type, Value, bytes};
use crate::runtime::vm::Vm;
use crate::runtime::{builtins, helpers};
use crate::syntax::{Offset, ast};

const RAX: u8 = 0;
const RCX: u8 = 1;
const RDX: u8 = 2;

const TYPE: i32 = Header::TYPE;
const HEAP_TOP: i32 = offset_of!(Vm, heap.top) as i32;
const HEAP_LIMIT: i32 = offset_of!(Vm, heap.limit) as i32;
const FRAME: i32 = offset_of!(Vm, frame) as i32;
const FRAME_LIMIT: i32 = offset_of!(Vm, frame_limit) as i32;
const MAX_FRAME: i32 = offset_of!(Vm, max_frame) as i32;
const POSITION: i32 = offset_of!(Vm, position) as i32;
const STATICS: i32 = offset_of!(Vm, words) as i32;

/// Sets up the built-in functions, and compiles the script and every function in it.
/// Returns the script's number among the functions.
pub fn compile(vm: &Vm, script: &ast::Function) -> Result<usize> {
    builtins::install(vm, call::stubs(vm)?);
    script
        .variables
        .iter()
        .for_each(|name| vm.words[vm.global(vm.name(name))].set(Value::UNDEFINED));
    function::compile(vm, script, None)
}

/// A value that one register is enough to load.
#[derive(Clone, Copy)]
enum Operand {
    Constant(Value),
    /// A slot of the frame.
    Slot(usize),
    /// A global or a template.
    Static(usize),
    /// A word of the scope that is so many parents away.
    Captured {
        hops: usize,
        word: usize,
    },
}

type Deferred<'a> = Box<dyn FnOnce(&mut Compiler<'a>) + 'a>;

/// Compiles one function.
struct Compiler<'a> {
    vm: &'a Vm,
    code: VecAssembler<X64Relocation>,
    sites: Sites,
    scope: &'a Scope<'a>,
    deferred: Vec<(Label, Offset, Deferred<'a>)>,
    /// The place in the script that is being compiled.
    at: Offset,
    next_slot: usize,
    breaks: Vec<Label>,
    continues: Vec<Label>,
    /// The first failure. Compiling goes on, and the code is thrown away.
    error: Option<anyhow::Error>,
}

impl<'a> Compiler<'a> {
    fn new(vm: &'a Vm, scope: &'a Scope<'a>, name: &str, at: Offset) -> Self {
        let mut compiler = Self {
            vm,
            code: VecAssembler::new(0),
            sites: Sites::new(vm, name, at),
            scope,
            deferred: Vec::new(),
            at,
            next_slot: 0,
            breaks: Vec::new(),
            continues: Vec::new(),
            error: None,
        };
        compiler.take_slots(scope.frame_slots);
        compiler
    }

    /// Emits the slow paths, and returns the address of the installed code.
    fn finish(mut self, keeps_original: bool) -> Result<(u64, Option<Original>)> {
        while !self.deferred.is_empty() {
            for (label, at, emit) in std::mem::take(&mut self.deferred) {
                self.bind(label);
                self.at = at;
                emit(&mut self);
            }
        }
        self.error.map_or(Ok(()), Err)?;
        self.sites.install(self.vm, self.code.finalize()?, keeps_original)
    }

    fn fail(&mut self, error: anyhow::Error) {
        self.error.get_or_insert(error);
    }

    fn label(&mut self) -> Label {
        self.code.new_dynamic_label()
    }

    fn bind(&mut self, label: Label) {
        emit!(self; =>label);
    }

    fn jump(&mut self, label: Label) {
        emit!(self; jmp =>label);
    }

    /// Emits a slow path later, at the label that this returns.
    fn defer(&mut self, emit: impl FnOnce(&mut Self) + 'a) -> Label {
        let label = self.label();
        self.deferred.push((label, self.at, Box::new(emit)));
        label
    }

    /// A slow path that calls one of [`helpers`], keeps `rsi`, and goes on at `resume`.
    fn detour(&mut self, helper: *const (), constant: u64, resume: Label) -> Label {
        self.defer(move |c| {
            emit!(c; push rsi; push rsi);
            c.helper(helper, constant);
            emit!(c; pop rsi; pop rsi; jmp =>resume);
        })
    }

    /// Jumps to `target` unless `rax` points to a thing of the type `ty`.
    fn jump_unless(&mut self, ty: Type, target: Label) {
        emit!(self; cmp rax, r14; jae =>target; cmp BYTE [rax + TYPE], ty as i8; jne =>target);
    }

    /// The first of `count` temporaries, which last to the end of the expression or statement.
    fn take_slots(&mut self, count: usize) -> usize {
        self.next_slot += count;
        // `f.call()` writes one slot past its arguments.
        self.vm.max_frame.update(|max| max.max(self.next_slot + 1));
        self.next_slot - count
    }

    /// Saves `rax` in a new temporary.
    fn spill(&mut self) -> Operand {
        let slot = Operand::Slot(self.take_slots(1));
        self.store(slot);
        slot
    }

    fn load(&mut self, register: u8, operand: Operand) {
        match operand {
            Operand::Constant(value) => match value.0.checked_sub(Value::UNDEFINED.0) {
                Some(distance @ 0..8) => emit!(self; lea Rq(register), [r14 + distance as i32]),
                _ => emit!(self; mov Rq(register), QWORD value.0 as i64),
            },
            // dynasm takes four bytes for a displacement that it does not know beforehand.
            Operand::Slot(slot @ 0..16) => {
                emit!(self; mov Rq(register), [BYTE rbx + bytes(slot) as i8])
            }
            Operand::Slot(slot) => emit!(self; mov Rq(register), [rbx + bytes(slot)]),
            Operand::Static(index) => emit!(self; mov Rq(register), [r13 + STATICS + bytes(index)]),
            Operand::Captured { hops, word } => {
                self.load_scope(register, hops);
                emit!(self; mov Rq(register), [Rq(register) + bytes(word)]);
            }
        }
    }

    /// Stores `rax`, and keeps it.
    fn store(&mut self, operand: Operand) {
        match operand {
            Operand::Constant(_) => {}
            Operand::Slot(slot @ 0..16) => emit!(self; mov [BYTE rbx + bytes(slot) as i8], rax),
            Operand::Slot(slot) => emit!(self; mov [rbx + bytes(slot)], rax),
            Operand::Static(index) => emit!(self; mov [r13 + STATICS + bytes(index)], rax),
            Operand::Captured { hops, word } => {
                self.load_scope(RDX, hops);
                emit!(self; mov [rdx + bytes(word)], rax);
            }
        }
    }

    fn constant(&mut self, value: Value) {
        self.load(RAX, Operand::Constant(value));
    }

    /// Tells the runtime where the script is, in case it fails.
    fn note_position(&mut self) {
        emit!(self; mov DWORD [r13 + POSITION], self.at as i32);
    }

    /// Calls one of [`helpers`] with `rax`, `rcx` and `constant`.
    fn helper(&mut self, helper: *const (), constant: u64) {
        self.note_position();
        emit!(self; mov rsi, rax; mov rdx, rcx; mov rcx, QWORD constant as i64);
        self.call_rust(helper);
    }

    /// Calls `function` with the machine, `rsi`, `rdx` and `rcx`.
    fn call_rust(&mut self, function: *const ()) {
        emit!(self; mov rdi, r13; mov rax, QWORD function as i64; call rax);
    }

    /// Leaves `words` new words in `rax`, for the caller to fill in. It keeps `rsi`.
    fn allocate(&mut self, words: usize) {
        let done = self.label();
        let collect = self.detour(helpers::allocate as _, words as u64, done);
        emit!(self
            ; mov rax, [r13 + HEAP_TOP]
            ; lea rdx, [rax + bytes(words)]
            ; cmp rdx, [r13 + HEAP_LIMIT]
            ; ja =>collect
            ; mov [r13 + HEAP_TOP], rdx
            ; =>done
        );
    }

    /// Makes the `words` in `rax` an empty object, with the header of the template in `rcx`.
    fn copy_template(&mut self, words: usize) {
        emit!(self; mov rcx, [rcx]; mov [rax], rcx; xor ecx, ecx);
        (1..words).for_each(|word| emit!(self; mov [rax + bytes(word)], rcx));
    }
}

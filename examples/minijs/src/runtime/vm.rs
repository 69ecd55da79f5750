//! The machine's state, calls from Rust into JavaScript, and the end of a run.

use std::arch::naked_asm;
use std::cell::{Cell, OnceCell, RefCell};
use std::io::{self, Write};
use std::ops::Range;
use std::{fmt, process};

use rustc_hash::FxHashMap;

use super::calls::{COPY_BUDGET, Original, Stubs};
use super::heap::Heap;
use super::ic::Caches;
use super::maps::Maps;
use super::value::{
    CONSTRUCT, ENTRY, FIRST_SLOT, INFO, PROTOTYPE, SCOPE, TEMPLATE_PROTOTYPE, Type, Value, bytes,
    copy_cells,
};
use crate::syntax::{Offset, Source};

/// Room for the statics and the stack.
pub const WORDS: usize = 1 << 19;
/// How often JavaScript may call Rust that calls JavaScript.
const MAX_REENTRIES: u32 = 5_000;
/// Enough for those, and for a return address and frame pointer per word of the stack.
pub const NATIVE_STACK_BYTES: usize = 256 << 20;

/// A frame on the stack is the callee, `this`, the arguments, and then the callee's own slots.
pub const CALLEE: usize = 0;
pub const THIS: usize = 1;
pub const ARGUMENTS: usize = 2;

/// The statics that the runtime itself uses. Each template is an object whose header is copied.
#[derive(Clone, Copy)]
pub enum Static {
    ObjectPrototype,
    NumberPrototype,
    BooleanPrototype,
    ErrorPrototype,
    ArrayTemplate,
    FunctionTemplate,
    PrototypeTemplate,
    /// The `this` of a plain call outside strict mode.
    Global,
    Count,
}

/// A built-in function.
pub type Native = fn(&Vm, Arguments) -> Value;

/// What all closures of one function share.
#[derive(Default)]
pub struct FunctionInfo {
    pub name: String,
    pub span: Range<Offset>,
    pub strict: bool,
    /// How many slots the objects that it constructs have.
    pub capacity: u16,
    pub entry: u64,
    pub construct: u64,
    /// The entry for a caller that gives `arity` arguments or more and, if the function
    /// `checks_this`, a `this` that is neither null nor undefined.
    pub unchecked: Option<u64>,
    pub arity: usize,
    pub checks_this: bool,
    /// Kept if the function is worth copying for each map that it is a method of.
    pub original: Option<Original>,
    pub native: Option<Native>,
}

/// A built-in's frame. The collector updates it, so its values are always good.
#[derive(Clone, Copy)]
pub struct Arguments<'a>(pub &'a [Cell<Value>]);

impl<'a> Arguments<'a> {
    pub fn this(self) -> Value {
        self.0[THIS].get()
    }

    pub fn get(self, index: usize) -> Value {
        self.all().get(index).map_or(Value::UNDEFINED, Cell::get)
    }

    pub fn all(self) -> &'a [Cell<Value>] {
        &self.0[ARGUMENTS..]
    }
}

/// Sets up the registers of generated code, and calls the function in a frame.
///
/// It changes callee-saved registers, which no [`icpatch::Frame`] can describe. So it is not
/// generated, and has unwind rules of its own. They give Rust back `rbx` too, which generated code
/// moves at each call.
///
/// # Safety
/// `frame` holds a function, its `this` and `count` arguments.
#[unsafe(naked)]
unsafe extern "sysv64" fn enter(vm: &Vm, frame: *const Cell<Value>, count: usize) -> Value {
    naked_asm!(
        ".cfi_startproc",
        "push rbp; .cfi_def_cfa_offset 16; .cfi_offset rbp, -16",
        "mov rbp, rsp; .cfi_def_cfa_register rbp",
        "push rbx; .cfi_offset rbx, -24",
        "push r13; .cfi_offset r13, -32",
        "push r14; .cfi_offset r14, -40",
        "push r15; .cfi_offset r15, -48",
        "mov r13, rdi",
        "mov rbx, rsi",
        "mov esi, edx",
        "mov r14, {undefined}",
        "mov r15, {int_tag}",
        "mov rax, [rbx + {callee}]",
        "call qword ptr [rax + {entry}]",
        "pop r15; pop r14; pop r13; pop rbx",
        "pop rbp; .cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
        undefined = const Value::UNDEFINED.0 as i64,
        int_tag = const Value::INT_TAG as i64,
        callee = const bytes(CALLEE),
        entry = const bytes(ENTRY),
    )
}

/// Generated code uses the first five fields, and `words`.
#[repr(C)]
pub struct Vm {
    pub heap: Heap,
    /// The frame entered last. It may have returned since, but no live frame is above it.
    pub frame: Cell<u64>,
    /// A frame above this asks the runtime for more stack. The words beyond are all zero.
    pub frame_limit: Cell<u64>,
    /// Where the script is, for messages.
    pub position: Cell<Offset>,
    /// The size of the largest frame, in words.
    pub max_frame: Cell<usize>,
    pub source: Source,
    /// Inner functions come before those around them.
    functions: RefCell<Vec<&'static FunctionInfo>>,
    pub maps: RefCell<Maps>,
    pub interned: RefCell<FxHashMap<Vec<u16>, Value>>,
    /// The name `length`.
    pub length: Cell<Value>,
    pub kept: RefCell<Vec<Value>>,
    pub globals: RefCell<FxHashMap<Value, usize>>,
    pub statics: Cell<usize>,
    pub caches: OnceCell<Caches>,
    pub stubs: Cell<Stubs>,
    pub copy_budget: Cell<usize>,
    /// The name that is called at each place that has a call site, for messages.
    pub callees: RefCell<FxHashMap<Offset, Value>>,
    reentries: Cell<u32>,
    /// The statics (globals and templates), and then the stack.
    pub words: [Cell<Value>; WORDS],
}

impl Vm {
    /// Generated code holds the machine's address, so it is never dropped.
    pub fn new(source: Source, gc_stress: bool) -> io::Result<&'static Self> {
        Ok(Box::leak(Box::new(Self {
            heap: Heap::new(gc_stress)?,
            frame: Cell::new(0),
            frame_limit: Cell::new(0),
            position: Cell::new(0),
            max_frame: Cell::new(0),
            source,
            functions: RefCell::default(),
            maps: RefCell::default(),
            interned: RefCell::default(),
            length: Cell::default(),
            kept: RefCell::default(),
            globals: RefCell::default(),
            statics: Cell::new(Static::Count as usize),
            caches: OnceCell::new(),
            stubs: Cell::default(),
            copy_budget: Cell::new(COPY_BUDGET),
            callees: RefCell::default(),
            reentries: Cell::new(0),
            words: [const { Cell::new(Value::NONE) }; WORDS],
        })))
    }

    pub fn run(&self, script: usize) -> ! {
        self.frame.set(self.address_of(self.statics.get()));
        self.call(self.new_function(script, Value::NONE), self.get_static(Static::Global), &[]);
        self.exit(None)
    }

    pub fn get_static(&self, which: Static) -> Value {
        self.words[which as usize].get()
    }

    /// Returns the new static's index in `words`.
    pub fn add_static(&self, value: Value) -> usize {
        let index = self.statics.replace(self.statics.get() + 1);
        if index > WORDS / 2 {
            self.fail("RangeError: too many globals and object literals");
        }
        self.words[index].set(value);
        index
    }

    /// The index of the global `name`, which holds a hole until it is declared or assigned. The
    /// next static says whether it is [watched](super::calls::WATCHED).
    pub fn global(&self, name: Value) -> usize {
        let add = || [Value::HOLE, Value::NONE].map(|word| self.add_static(word))[0];
        *self.globals.borrow_mut().entry(name).or_insert_with(add)
    }

    pub fn name(&self, text: &str) -> Value {
        self.intern(&text.encode_utf16().collect::<Vec<u16>>())
    }

    /// Returns the function's number.
    pub fn add_function(&self, info: FunctionInfo) -> usize {
        let mut functions = self.functions.borrow_mut();
        functions.push(Box::leak(Box::new(info)));
        functions.len() - 1
    }

    pub fn new_function(&self, number: usize, scope: Value) -> Value {
        let info = self.functions.borrow()[number];
        let copy = |template| self.new_with_header(self.get_static(template).header());
        let (function, prototype) =
            (copy(Static::FunctionTemplate), copy(Static::PrototypeTemplate));
        function.word(ENTRY).set(Value(info.entry));
        function.word(CONSTRUCT).set(Value(info.construct));
        function.word(INFO).set(Value(number as u64));
        function.word(SCOPE).set(scope);
        function.word(TEMPLATE_PROTOTYPE).set(Value::HOLE);
        function.word(PROTOTYPE).set(prototype);
        prototype.word(FIRST_SLOT).set(function);
        function
    }

    #[inline]
    pub fn function_info(&self, function: Value) -> &'static FunctionInfo {
        let number = self.expect(function, Type::Function, "a function").word(INFO).get();
        self.functions.borrow()[number.0 as usize]
    }

    /// The frame at `address`, up to the end of its `count` arguments.
    pub fn frame_at(&self, address: u64, count: usize) -> &[Cell<Value>] {
        &self.words[(address - self.address_of(0)) as usize / 8..][..ARGUMENTS + count]
    }

    fn address_of(&self, index: usize) -> u64 {
        self.words.as_ptr() as u64 + index as u64 * 8
    }

    fn end_of_frame(&self, frame: u64) -> usize {
        (frame - self.address_of(0)) as usize / 8 + self.max_frame.get()
    }

    /// No live word of the stack is at this index or above.
    pub fn stack_top(&self) -> usize {
        self.end_of_frame(self.frame.get())
    }

    /// Makes sure that there is room for a frame at `frame`, and for the next one's arguments, which
    /// are filled in before that frame is checked.
    pub fn reserve_frame(&self, frame: u64) {
        if self.end_of_frame(frame) + self.max_frame.get() > WORDS {
            self.overflow();
        }
        self.frame_limit.set(self.frame_limit.get().max(frame));
    }

    /// How far the stack may have been written since the last call of this.
    pub fn take_high_water(&self) -> usize {
        self.end_of_frame(self.frame_limit.replace(self.frame.get()))
    }

    /// The only way into generated code, and so into the caches.
    ///
    /// That code trusts every word that it can reach. This function is therefore sound only while
    /// the whole runtime keeps the pointer rule and the layouts of `value.rs`. No caller can promise
    /// that by itself, so it is not marked `unsafe`.
    pub fn call(&self, function: Value, this: Value, arguments: &[Cell<Value>]) -> Value {
        self.expect(function, Type::Function, "a function");
        if self.reentries.get() == MAX_REENTRIES {
            self.overflow();
        }
        let base = self.stack_top();
        self.reserve_frame(self.address_of(base + arguments.len()));
        let frame = &self.words[base..];
        frame[CALLEE].set(function);
        frame[THIS].set(this);
        copy_cells(&frame[ARGUMENTS..], arguments);

        let (outer, position) = (self.frame.get(), self.position.get());
        self.reentries.update(|depth| depth + 1);
        // SAFETY: the frame holds a function, its `this` and that many arguments. For the values
        // themselves, see above.
        let result = unsafe { enter(self, frame.as_ptr(), arguments.len()) };
        self.reentries.update(|depth| depth - 1);
        self.frame.set(outer);
        self.position.set(position);
        result
    }

    /// Fails unless `value` has the type that `what` describes.
    #[inline]
    pub fn expect(&self, value: Value, ty: Type, what: &str) -> Value {
        if value.is(ty) { value } else { self.mistyped(value, what) }
    }

    #[cold]
    pub fn mistyped(&self, value: Value, what: &str) -> ! {
        self.fail(format!("TypeError: {} is not {what}", self.inspect(value)))
    }

    /// Fails in strict code, and does nothing elsewhere.
    #[cold]
    pub fn fail_if_strict(&self, message: impl fmt::Display) {
        let (at, functions) = (self.position.get(), self.functions.borrow());
        if functions.iter().find(|info| info.span.contains(&at)).is_some_and(|info| info.strict) {
            self.fail(message);
        }
    }

    pub fn overflow(&self) -> ! {
        self.fail("RangeError: Maximum call stack size exceeded")
    }

    /// Nothing catches an error, so nothing needs to unwind.
    #[cold]
    pub fn fail(&self, message: impl fmt::Display) -> ! {
        self.exit(Some(format!("{}: {message}", self.source.place(self.position.get()))))
    }

    pub fn exit(&self, error: Option<String>) -> ! {
        let unlogged = self.close_caches().err().map(|error| format!("{error:#}"));
        let errors: Vec<String> = error.into_iter().chain(unlogged).collect();
        // There is nowhere to report that standard error is closed.
        errors.iter().for_each(|error| _ = writeln!(io::stderr(), "{error}"));
        process::exit((!errors.is_empty()).into())
    }
}

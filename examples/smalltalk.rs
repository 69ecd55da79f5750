//! A JIT in the manner of Smalltalk: sends, operators, `super`, a global, and two tiers.
//! Run it with `cargo run --example smalltalk`.
//!
//! A method is a System V function of `self` and one argument. An integer has its low bit set.

use std::cell::{Cell, OnceCell};
use std::io;

use anyhow::Result;
use icpatch::Register::{self, RAX, RBP, RCX, RDI, RDX, RSI};
use icpatch::asm::Assembler;
use icpatch::iced_x86::{Code, Instruction, MemoryOperand};
use icpatch::trace::Text;
use icpatch::{Access, Action, Cache, Case, Form, Host, Immediate, Key, Kind, Layout, Lookup, Map};
use icpatch::{MapWord, Name, Options, Position, Room, Sites, Tag, Target, Validity};

const INTEGER: Map = Map(1);
const SQUARE: Map = Map(2);
/// A subclass of `SQUARE`.
const FRAME: Map = Map(3);

const LAYOUT: Layout = Layout::new(Tag::low_bits(1, 0), MapWord::bits32(0, 0))
    .immediate(Immediate::low_bits(1, 1), INTEGER);

/// A name is its position here.
const NAMES: [&str; 7] = ["area", "double", "run:", "colour", "+", "*", "Margin"];
/// Stands for "the global has not been assigned to".
const MARGIN: Validity = Validity(1);
/// After this many calls, a method is compiled again.
const HOT: u32 = 100;

#[repr(C)]
struct Object {
    class: u64,
    side: u64,
}

enum Expression {
    This,
    Argument,
    Side,
    Margin,
    Send(&'static Expression, &'static str),
    Super(&'static str),
    Operator(&'static Expression, &'static str, &'static Expression),
}
use Expression::*;

/// ```text
/// Integer >> double   ^self + self
/// Integer >> run: it  ^self * it area
/// Square >> area      ^side * side
/// Frame >> area       ^super area + Margin double
/// Frame >> run: it    ^it colour
/// ```
const METHODS: [(Map, &str, Expression); 5] = [
    (INTEGER, "double", Operator(&This, "+", &This)),
    (INTEGER, "run:", Operator(&This, "*", &Send(&Argument, "area"))),
    (SQUARE, "area", Operator(&Side, "*", &Side)),
    (FRAME, "area", Operator(&Super("area"), "+", &Send(&Margin, "double"))),
    (FRAME, "run:", Send(&Argument, "colour")),
];

const fn int(value: u64) -> u64 {
    value << 1 | 1
}

fn name(text: &str) -> Name {
    Name(NAMES.iter().position(|&it| it == text).expect("a known name") as u64)
}

extern "C" fn add(a: u64, b: u64) -> u64 {
    a + b - 1
}

extern "C" fn multiply(a: u64, b: u64) -> u64 {
    int((a >> 1) * (b >> 1))
}

/// Its third argument is the site's callee register.
extern "C" fn does_not_understand(_: u64, _: u64, selector: u64) -> u64 {
    println!("doesNotUnderstand: #{}", NAMES[selector as usize]);
    int(0)
}

/// What the first tier calls on entry.
extern "C" fn count_call(vm: &'static Vm, method: usize) {
    vm.calls[method].update(|calls| calls + 1);
    if vm.calls[method].get().is_multiple_of(HOT) {
        vm.optimise(method).expect("the method compiles");
    }
}

#[derive(Default)]
struct Vm {
    cache: OnceCell<Cache<&'static Vm>>,
    margin: Cell<u64>,
    /// For each method, its first tier's code and its latest.
    code: [Cell<Option<[usize; 2]>>; METHODS.len()],
    calls: [Cell<u32>; METHODS.len()],
}

fn find(class: Map, selector: Name) -> Option<usize> {
    let own = METHODS.iter().position(|it| it.0 == class && name(it.1) == selector);
    own.or_else(|| find((class == FRAME).then_some(SQUARE)?, selector))
}

// SAFETY: `LAYOUT` describes every value, classes never change, `main` invalidates the global,
// and `optimise` retargets the calls of a method's old code, which is never freed.
unsafe impl Host for &'static Vm {
    fn lookup(&self, lookup: &Lookup) -> Case {
        let Key::Name(selector) = lookup.key() else { unreachable!("no site is keyed") };
        if lookup.kind() == Kind::Global {
            return Case::new(Action::Constant(self.margin.get())).valid_while(MARGIN);
        }
        match self.target(lookup.kind(), lookup.words(), selector) {
            Ok(target) => Case::new(Action::Call(target)),
            Err(_) => Case::uncacheable("not compiled yet"),
        }
    }

    fn perform(&self, _: &Cache<Self>, _: &Access) -> u64 {
        self.margin.get()
    }

    fn resolve(&self, _: &Cache<Self>, access: &Access) -> Target {
        let compile = |method| Target::new(self.entry(method).expect("the method compiles"));
        self.target(access.kind(), access.words(), Name(access.key_word())).unwrap_or_else(compile)
    }

    fn name(&self, name: Name) -> String {
        NAMES[name.0 as usize].to_owned()
    }
}

impl Vm {
    fn cache(&self) -> &Cache<&'static Vm> {
        self.cache.get().expect("the cache is made first")
    }

    /// What a site calls, or the method that has to be compiled first.
    fn target(&self, kind: Kind, words: [u64; 2], selector: Name) -> Result<Target, usize> {
        let class = match kind {
            Kind::PairCall if words.map(Map) == [INTEGER; 2] => {
                let primitive = if selector == name("+") { add } else { multiply };
                return Ok(Target::new(primitive as usize));
            }
            Kind::PairCall => Map(words[0]),
            // Only a frame has a superclass. With more, the site's name would say whose this is.
            Kind::GlobalCall => SQUARE,
            _ if words[0] & 1 == 1 => INTEGER,
            // SAFETY: a value that is no integer is an object.
            _ => Map(unsafe { &*(words[0] as *const Object) }.class),
        };
        let missing = Target::new(does_not_understand as *const () as usize);
        let Some(method) = find(class, selector) else {
            return Ok(missing.with_callee(selector.0));
        };
        self.code[method].get().map(|[_, latest]| Target::new(latest)).ok_or(method)
    }

    /// A method's latest code.
    fn entry(&'static self, method: usize) -> Result<usize> {
        let code = match self.code[method].get() {
            Some(code) => code,
            None => [Compiler::compile(self, method, None)?; 2],
        };
        self.code[method].set(Some(code));
        Ok(code[1])
    }

    /// Runs inside the old code, which goes on to its end. Every later call enters the new.
    fn optimise(&'static self, method: usize) -> Result<()> {
        let [first_tier, old] = self.code[method].get().expect("it is running");
        let new = Compiler::compile(self, method, Some(first_tier))?;
        self.code[method].set(Some([first_tier, new]));
        println!("optimised #{}", METHODS[method].1);
        // SAFETY: both are the same method.
        Ok(unsafe { self.cache().retarget(old, new) }?)
    }

    fn run(&'static self, class: Map, receiver: u64, argument: u64) -> Result<u64> {
        let code = self.entry(find(class, name("run:")).expect("the class has #run:"))?;
        // SAFETY: a method has this type, and the cache is never dropped.
        let method: extern "C" fn(u64, u64) -> u64 = unsafe { std::mem::transmute(code) };
        Ok(method(receiver, argument) >> 1)
    }
}

/// Keeps `self` at `rbp - 8` and the argument at `rbp - 16`, and leaves each value in `rax`.
struct Compiler {
    vm: &'static Vm,
    asm: Assembler,
    sites: Sites,
    is_optimising: bool,
}

impl Compiler {
    /// The second tier counts no calls, and takes the global for a constant. Once that is wrong,
    /// its invalidation point sends calls to the `first_tier`.
    fn compile(vm: &'static Vm, method: usize, first_tier: Option<usize>) -> Result<usize> {
        let (_, selector, body) = &METHODS[method];
        let (asm, sites) = (Assembler::new(), Sites::new(*selector));
        let mut c = Self { vm, asm, sites, is_optimising: first_tier.is_some() };
        let ticket = vm.cache().ticket();
        let point = first_tier.map(|_| c.site(Form::invalidation_point(), selector)).transpose()?;
        c.asm.emit(Instruction::with2(Code::Enterq_imm16_imm8, 0, 0));
        [RDI, RSI].into_iter().for_each(|it| c.asm.emit(Instruction::with1(Code::Push_r64, it)));
        if !c.is_optimising {
            let words = [vm as *const Vm as u64, method as u64, count_call as *const () as u64];
            for (register, word) in [RDI, RSI, RAX].into_iter().zip(words) {
                c.asm.emit(Instruction::with2(Code::Mov_r64_imm64, register, word));
            }
            c.asm.emit(Instruction::with1(Code::Call_rm64, RAX));
        }
        c.expression(body)?;
        c.asm.emit(Instruction::with(Code::Leaveq));
        c.asm.emit(Instruction::with(Code::Retnq));
        if let Some((point, first_tier)) = point.zip(first_tier) {
            c.sites.set_slow_path(point, c.asm.offset());
            c.asm.emit(Instruction::with_branch(Code::Jmp_rel32_64, first_tier as u64));
        }
        let function = vm.cache().install(c.asm.finish()?, c.sites)?;
        vm.cache().arm(ticket, point.map(|it| function.sites()[it]).as_slice(), &[MARGIN])?;
        Ok(function.address())
    }

    fn site(&mut self, form: Form, text: &str) -> Result<usize> {
        let template = self.vm.cache().template(form)?;
        Ok(self.sites.emit(&mut self.asm, &template, name(text), Position::default()))
    }

    fn load(&mut self, register: Register, base: Register, offset: i64) {
        let word = MemoryOperand::with_base_displ(base, offset);
        self.asm.emit(Instruction::with2(Code::Mov_r64_rm64, register, word));
    }

    fn expression(&mut self, expression: &Expression) -> Result<()> {
        match *expression {
            This => self.load(RAX, RBP, -8),
            Argument => self.load(RAX, RBP, -16),
            Side => {
                self.load(RAX, RBP, -8);
                self.load(RAX, RAX, 8);
            }
            Margin if self.is_optimising => {
                self.asm.emit(Instruction::with2(Code::Mov_r64_imm64, RAX, self.vm.margin.get()));
            }
            Margin => _ = self.site(Form::global(RAX), "Margin")?,
            Send(receiver, selector) => {
                self.expression(receiver)?;
                self.asm.emit(Instruction::with2(Code::Mov_r64_rm64, RDI, RAX));
                self.site(Form::call(RDI).callee(RDX), selector)?;
            }
            Super(selector) => {
                self.load(RDI, RBP, -8);
                self.site(Form::global_call().callee(RDX), selector)?;
            }
            Operator(left, operator, right) => {
                self.expression(left)?;
                // Twice, to keep the stack aligned.
                (0..2).for_each(|_| self.asm.emit(Instruction::with1(Code::Push_r64, RAX)));
                self.expression(right)?;
                self.asm.emit(Instruction::with2(Code::Mov_r64_rm64, RSI, RAX));
                (0..2).for_each(|_| self.asm.emit(Instruction::with1(Code::Pop_r64, RDI)));
                self.class_of(RDI, RAX);
                self.class_of(RSI, RCX);
                let form = Form::pair_call(RAX, RCX).callee(RDX).room_for(Room::FarTarget);
                self.site(form, operator)?;
            }
        }
        Ok(())
    }

    fn class_of(&mut self, value: Register, class: Register) {
        let done = self.asm.label();
        self.asm.emit(Instruction::with2(Code::Mov_r64_imm64, class, INTEGER.0));
        self.asm.emit(Instruction::with2(Code::Test_rm64_imm32, value, 1));
        self.asm.branch(Code::Jne_rel8_64, done);
        self.load(class, value, 0);
        self.asm.bind(done);
    }
}

fn main() -> Result<()> {
    let vm: &'static Vm = Box::leak(Box::default());
    _ = vm.cache.set(Cache::new(LAYOUT, vm, Options::new().sink(Text::new(io::stdout())))?);
    let objects = [SQUARE, FRAME].map(|class| Object { class: class.0, side: int(3) });
    let [square, frame] = objects.each_ref().map(|it| it as *const Object as u64);
    for margin in [1, 5] {
        println!("Margin := {margin}");
        vm.margin.set(int(margin));
        vm.cache().invalidate(MARGIN)?;
        for n in 0..1000 {
            assert_eq!(vm.run(INTEGER, int(n), frame)?, n * (3 * 3 + 2 * margin));
            assert_eq!(vm.run(INTEGER, int(n), square)?, n * 3 * 3);
        }
    }
    vm.run(FRAME, frame, square).map(drop)
}

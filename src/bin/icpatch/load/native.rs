//! Compiles a path to one native function.

use anyhow::Result;
use icpatch::Register::{EAX, RAX, RBP, RCX, RDI, RSI, RSP};
use icpatch::asm::{Assembler, Label};
use icpatch::heap::{Heap, Value};
use icpatch::iced_x86::{Code, Instruction, MemoryOperand, Register};
use icpatch::trace::Probe;
use icpatch::{Cache, Form, Frame, Function, Mode, Sites, Source, Template};

use super::program::Op;
use super::types;

/// The compiled path: it adds each of its results for `record` to `results`.
pub type Entry = for<'h> unsafe extern "C" fn(record: Value<'h>, results: &mut Vec<Value<'h>>);

/// The current value is always in `rdi`. Each step falls through to the next, and the last goes
/// back to the innermost loop for another value.
///
/// ```text
///         push rbp
///         mov  rbp, rsp
///         push rsi                ; results, twice to keep the stack aligned
///         push rsi
///         <steps>                 ; a name is a site, rdi = rdi.name
///         mov  rsi, [rbp - 8]
///         call add_result
///         jmp  <next of the innermost loop, or done>
/// done:   leave
///         ret
/// ```
pub fn compile<M: Mode>(cache: &Cache<&Heap, M>, ops: &[Op], source: &Source) -> Result<Function> {
    let template: Template<M> = cache.template(Form::load(RDI, RDI).clobbers_vectors())?;
    let mut sites: Sites<M> = Sites::new(source).frame(Frame::Pointer);
    let mut asm = Assembler::new();
    let done: Label = asm.label();
    asm.emit(Instruction::with(Code::Endbr64));
    asm.emit(Instruction::with1(Code::Push_r64, RBP));
    asm.emit(Instruction::with2(Code::Mov_r64_rm64, RBP, RSP));
    asm.emit(Instruction::with1(Code::Push_r64, RSI));
    asm.emit(Instruction::with1(Code::Push_r64, RSI));

    let mut next: Label = done;
    for op in ops {
        match op {
            Op::Load(name, position) => _ = sites.emit(&mut asm, &template, *name, *position),
            Op::Each => next = emit_loop(&mut asm, next),
            Op::Probe(probe) => emit_probe(&mut asm, probe),
        }
    }

    asm.emit(Instruction::with2(Code::Mov_r64_rm64, RSI, at(RBP, -8)));
    emit_call(&mut asm, add_result as *const ());
    asm.branch(Code::Jmp_rel32_64, next);
    asm.bind(done);
    asm.emit(Instruction::with(Code::Leaveq));
    asm.emit(Instruction::with(Code::Retnq));
    Ok(cache.install(asm.finish()?, sites)?)
}

/// Emits the head of a loop over the values of `rdi`, and gives the label that fetches the next
/// one. A loop takes stack only once it has found a container, so the input's depth bounds the
/// frame.
///
/// ```text
///         lea  eax, [rdi - OBJECT_TAG]
///         test eax, <the tag bits on which objects and arrays agree>
///         jne  outer
///         and  rdi, ~TAG_MASK
///         push rdi                ; the container
///         push 0                  ; the index
/// next:   pop  rcx
///         pop  rax
///         cmp  rcx, [rax + LENGTH]
///         jae  outer
///         push rax
///         lea  rdi, [rcx + 1]
///         push rdi
///         lea  rdi, [rax + FIELDS + 8 * rcx]
///         cmp  rcx, IN_OBJECT_FIELDS
///         jb   fetch
///         mov  rax, [rax + OUT_OF_LINE]
///         lea  rdi, [rax + 8 * rcx - 8 * IN_OBJECT_FIELDS]
/// fetch:  mov  rdi, [rdi]
/// ```
fn emit_loop(asm: &mut Assembler, outer: Label) -> Label {
    const IN_OBJECT: i32 = Heap::IN_OBJECT_FIELDS as i32;
    const COMMON_BITS: u8 = Value::TAG_MASK & !(Value::OBJECT_TAG ^ Value::ARRAY_TAG);
    let element =
        |start: i32| MemoryOperand::with_base_index_scale_displ_size(RAX, RCX, 8, start.into(), 1);
    let (next, fetch): (Label, Label) = (asm.label(), asm.label());

    asm.emit(Instruction::with2(Code::Lea_r32_m, EAX, at(RDI, -i32::from(Value::OBJECT_TAG))));
    asm.emit(Instruction::with2(Code::Test_EAX_imm32, EAX, i32::from(COMMON_BITS)));
    asm.branch(Code::Jne_rel32_64, outer);
    asm.emit(Instruction::with2(Code::And_rm64_imm8, RDI, !i32::from(Value::TAG_MASK)));
    asm.emit(Instruction::with1(Code::Push_r64, RDI));
    asm.emit(Instruction::with1(Code::Pushq_imm8, 0));

    asm.bind(next);
    asm.emit(Instruction::with1(Code::Pop_r64, RCX));
    asm.emit(Instruction::with1(Code::Pop_r64, RAX));
    asm.emit(Instruction::with2(Code::Cmp_r64_rm64, RCX, at(RAX, Heap::LENGTH_OFFSET)));
    asm.branch(Code::Jae_rel32_64, outer);
    asm.emit(Instruction::with1(Code::Push_r64, RAX));
    asm.emit(Instruction::with2(Code::Lea_r64_m, RDI, at(RCX, 1)));
    asm.emit(Instruction::with1(Code::Push_r64, RDI));

    asm.emit(Instruction::with2(Code::Lea_r64_m, RDI, element(Heap::FIELDS_OFFSET)));
    asm.emit(Instruction::with2(Code::Cmp_rm64_imm8, RCX, IN_OBJECT));
    asm.branch(Code::Jb_rel8_64, fetch);
    asm.emit(Instruction::with2(Code::Mov_r64_rm64, RAX, at(RAX, Heap::OUT_OF_LINE_OFFSET)));
    asm.emit(Instruction::with2(Code::Lea_r64_m, RDI, element(-8 * IN_OBJECT)));
    asm.bind(fetch);
    asm.emit(Instruction::with2(Code::Mov_r64_rm64, RDI, at(RDI, 0)));
    next
}

/// ```text
///         mov  rsi, <probe>
///         call record_type        ; gives its first argument back
///         mov  rdi, rax
/// ```
fn emit_probe(asm: &mut Assembler, probe: &Probe) {
    asm.emit(Instruction::with2(Code::Mov_r64_imm64, RSI, &raw const *probe as u64));
    emit_call(asm, record_type as *const ());
    asm.emit(Instruction::with2(Code::Mov_r64_rm64, RDI, RAX));
}

/// The program's own code may be too far away for a direct call.
fn emit_call(asm: &mut Assembler, function: *const ()) {
    asm.emit(Instruction::with2(Code::Mov_r64_imm64, RAX, function as u64));
    asm.emit(Instruction::with1(Code::Call_rm64, RAX));
}

fn at(base: Register, offset: i32) -> MemoryOperand {
    MemoryOperand::with_base_displ_size(base, offset.into(), (offset != 0).into())
}

extern "C" fn add_result<'h>(value: Value<'h>, results: &mut Vec<Value<'h>>) {
    results.push(value);
}

extern "C" fn record_type<'h>(value: Value<'h>, probe: &Probe) -> Value<'h> {
    probe.record(&types::name(value));
    value
}

//! Compiles a path to one native function.

use anyhow::Result;
use icpatch::asm::CodeAsm;
use icpatch::heap::{Heap, Value};
use icpatch::iced_x86::code_asm::*;
use icpatch::registers::RDI;
use icpatch::trace::Probe;
use icpatch::{Cache, Form, Frame, Function, Mode, Sites, Source, Template};

use super::program::Op;

/// The compiled path: it adds each of its results for `record` to `results`.
pub type Entry = for<'h> unsafe extern "C" fn(record: Value<'h>, results: &mut Vec<Value<'h>>);

/// The current value is always in `rdi`. Each step falls through to the next, and the last goes
/// back to the innermost loop for another value.
pub fn compile<M: Mode>(cache: &Cache<&Heap, M>, ops: &[Op], source: &Source) -> Result<Function> {
    let template: Template<M> = cache.template(Form::load(RDI, RDI).clobbers_vectors())?;
    let (mut a, mut sites) = (CodeAsm::new(), Sites::new(source).frame(Frame::Pointer));
    let mut done: CodeLabel = a.create_label();
    a.endbr64()?;
    a.push(rbp)?;
    a.mov(rbp, rsp)?;
    // The results, twice, to keep the stack aligned.
    a.push(rsi)?;
    a.push(rsi)?;

    let mut next: CodeLabel = done;
    for op in ops {
        match op {
            Op::Load(name, position) => _ = sites.emit(&mut a, &template, *name, *position),
            Op::Each => next = emit_loop(&mut a, next)?,
            Op::Probe(probe) => {
                a.mov(rsi, &raw const **probe as u64)?;
                emit_call(&mut a, record_type as *const ())?;
                a.mov(rdi, rax)?;
            }
        }
    }

    a.mov(rsi, qword_ptr(rbp - 8))?;
    emit_call(&mut a, add_result as *const ())?;
    a.jmp(next)?;
    a.set_label(&mut done)?;
    a.leave()?;
    a.ret()?;
    Ok(cache.install(a.finish()?, sites)?)
}

/// Emits the head of a loop over the values of `rdi`, and gives the label that fetches the next
/// one. A loop keeps its container and its index on the stack. It pushes them only once it has found
/// a container, so the input's depth bounds the frame.
fn emit_loop(a: &mut CodeAsm, outer: CodeLabel) -> Result<CodeLabel> {
    const IN_OBJECT: i32 = Heap::IN_OBJECT_FIELDS as i32;
    /// The bits of a tag on which objects and arrays agree.
    const COMMON_BITS: u8 = Value::TAG_MASK & !(Value::OBJECT_TAG ^ Value::ARRAY_TAG);
    let (mut next, mut fetch) = (a.create_label(), a.create_label());
    a.lea(eax, rdi - i32::from(Value::OBJECT_TAG))?;
    a.test(eax, i32::from(COMMON_BITS))?;
    a.jne(outer)?;
    a.and(rdi, !i32::from(Value::TAG_MASK))?;
    a.push(rdi)?;
    a.push(0)?;

    a.set_label(&mut next)?;
    a.pop(rcx)?;
    a.pop(rax)?;
    a.cmp(rcx, qword_ptr(rax + Heap::LENGTH_OFFSET))?;
    a.jae(outer)?;
    a.push(rax)?;
    a.lea(rdi, rcx + 1)?;
    a.push(rdi)?;

    a.lea(rdi, rax + rcx * 8 + Heap::FIELDS_OFFSET)?;
    a.cmp(rcx, IN_OBJECT)?;
    a.jb(fetch)?;
    a.mov(rax, qword_ptr(rax + Heap::OUT_OF_LINE_OFFSET))?;
    a.lea(rdi, rax + rcx * 8 - 8 * IN_OBJECT)?;
    a.set_label(&mut fetch)?;
    a.mov(rdi, qword_ptr(rdi))?;
    Ok(next)
}

/// The program's own code may be too far away for a direct call.
fn emit_call(a: &mut CodeAsm, function: *const ()) -> Result<(), IcedError> {
    a.mov(rax, function as u64)?;
    a.call(rax)
}

extern "C" fn add_result<'h>(value: Value<'h>, results: &mut Vec<Value<'h>>) {
    results.push(value);
}

extern "C" fn record_type<'h>(value: Value<'h>, probe: &Probe) -> Value<'h> {
    probe.record(&value.type_name());
    value
}

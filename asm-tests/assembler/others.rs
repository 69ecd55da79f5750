//! Code that is written with iced's `code_asm`, or with dynasm-rs.

use dynasmrt::x64::X64Relocation;
use dynasmrt::{DynasmApi, DynasmLabelApi, VecAssembler, dynasm};
use icpatch::asm::{Assembled, Assembler, CodeAsm, Disp32, Imm32, Imm64, Rel32};
use icpatch::iced_x86::IcedError;
use icpatch::iced_x86::code_asm::*;
use icpatch::registers::{RAX, RDI};
use icpatch::{Access, Cache, Case, Form, Host, Layout, Lookup, MapWord, Mode, Name, Options};
use icpatch::{Position, Sites, Slot, State, Tag};

use crate::{call, spaces};

/// `rax` is the sum of `rdi` steps, each of which is the first patchable operand. The loop is too long for
/// a short branch.
fn summing_loop<T>(
    a: &mut CodeAssembler,
    step: impl FnOnce(&mut CodeAssembler) -> T,
) -> Result<T, IcedError> {
    let (mut again, mut done) = (a.create_label(), a.create_label());
    a.xor(eax, eax)?;
    a.set_label(&mut again)?;
    a.sub(rdi, 1)?;
    a.js(done)?;
    let result = step(a);
    (0..200).try_for_each(|_| a.nop())?;
    a.jmp(again)?;
    a.set_label(&mut done)?;
    a.ret()?;
    Ok(result)
}

#[test]
fn labels_and_short_immediates_survive_a_copy_into_an_assembler() {
    let mut a = CodeAssembler::new(64).unwrap();
    let step =
        summing_loop(&mut a, |a| (a.instructions().len(), a.add(eax, 1).unwrap()).0).unwrap();
    let (mut asm, mut field) = (Assembler::new(), None);
    for (index, &instruction) in a.instructions().iter().enumerate() {
        match index == step {
            true => field = Some(asm.patchable::<Imm32>(instruction)),
            false => asm.emit(instruction),
        }
    }
    let [space, _] = spaces();
    let function = space.install(asm.finish().unwrap(), "sum").unwrap();
    assert_eq!(call(&function, 7), 7);
    space.patch(&function, field.unwrap(), 100_000).unwrap();
    assert_eq!(call(&function, 7), 700_000);
}

#[test]
fn every_short_immediate_is_widened_and_keeps_its_value() {
    type Write = fn(&mut CodeAssembler, i32) -> Result<(), IcedError>;
    macro_rules! both_widths {
        ($($op:ident)*) => { [$(|a, n| a.$op(edi, n), |a, n| a.$op(rdi, n),)*] };
    }
    let arithmetic: [Write; 16] = both_widths!(add or adc sbb and sub xor cmp);
    let others: [Write; 3] =
        [|a, n| a.imul_3(edi, edi, n), |a, n| a.imul_3(rdi, rdi, n), |a, n| a.push(n)];
    let [space, _] = spaces();
    for write in arithmetic.into_iter().chain(others) {
        let install = |value: i32, is_patchable: bool| -> Result<_, IcedError> {
            let mut a = CodeAsm::new();
            a.mov(rdx, rsp)?;
            a.push(0)?;
            a.stc()?;
            write(&mut a, value)?;
            let field = is_patchable.then(|| a.patchable::<Imm32>());
            a.adc(rdi, qword_ptr(rsp))?;
            a.mov(rax, rdi)?;
            a.mov(rsp, rdx)?;
            a.ret()?;
            Ok((space.install(a.finish().unwrap(), "f").unwrap(), field))
        };
        let (function, field) = install(-3, true).unwrap();
        for value in [-3, 70_000, -70_000] {
            if value != -3 {
                space.patch(&function, field.unwrap(), value.into()).unwrap();
            }
            assert_eq!(call(&function, 12345), call(&install(value, false).unwrap().0, 12345));
        }
    }
}

#[test]
fn code_asm_has_data_labels_calls_and_every_type_of_field() -> anyhow::Result<()> {
    let [space, _] = spaces();
    let plus = |addend: i32| -> anyhow::Result<usize> {
        let mut a = CodeAsm::new();
        a.add(rax, addend)?;
        a.ret()?;
        Ok(space.install(a.finish()?, "plus")?.address())
    };
    let mut a = CodeAsm::new();
    let mut table = a.create_label();
    a.lea(rcx, ptr(table))?;
    a.mov(rax, qword_ptr(rcx))?;
    let index = a.patchable::<Disp32>();
    a.mov(rcx, 100u64)?;
    let wide = a.patchable::<Imm64>();
    a.add(rax, rcx)?;
    a.jmp(plus(1000)? as u64)?;
    let target = a.patchable::<Rel32>();
    a.set_label(&mut table)?;
    a.dq(&[1, 2])?;
    let function = space.install(a.finish()?, "f")?;
    assert_eq!(call(&function, 0), 1101);
    space.patch(&function, index, 8)?;
    space.patch(&function, wide, 1 << 40)?;
    space.patch(&function, target, plus(2000)?)?;
    assert_eq!(call(&function, 0), (1 << 40) + 2002);
    Ok(())
}

#[test]
fn mistakes_in_code_asm_are_named() {
    let error = |write: fn(&mut CodeAsm)| {
        let mut a = CodeAsm::new();
        write(&mut a);
        a.finish().unwrap_err().to_string()
    };
    assert_eq!(
        error(|a| _ = a.jmp(CodeAssembler::new(64).unwrap().create_label())),
        "a label is never bound"
    );
    assert_eq!(error(|a| _ = a.patchable::<Imm32>()), "the instruction at offset 0 has no imm32");
    assert_eq!(
        error(|a| _ = (a.ret(), a.shl(eax, 2), a.patchable::<Imm32>())),
        "the instruction at offset 1 has no imm32"
    );
}

#[test]
fn a_field_is_found_in_dynasms_bytes() {
    let mut ops = VecAssembler::<X64Relocation>::new(0);
    dynasm!(ops; .arch x64; lea eax, [rdi + 1]);
    let wide = ops.offset().0;
    dynasm!(ops; .arch x64; add eax, DWORD 0; ret);
    let mut code = Assembled::from(ops.finalize().unwrap());
    assert_eq!(
        code.patchable::<Disp32>(0).unwrap_err().to_string(),
        "the instruction at offset 0 has no disp32"
    );
    let field = code.patchable::<Imm32>(wide).unwrap();
    assert!(code.patchable::<Imm32>(wide).unwrap_err().to_string().contains("is not after"));
    assert!(code.patchable::<Imm32>(usize::MAX).is_err());
    for space in spaces() {
        let function = space.install(code.clone(), "f").unwrap();
        space.patch(&function, field, 40).unwrap();
        assert_eq!(call(&function, 1), 42);
    }
}

/// An object is a map, and the one field `next`.
struct Lists;

// SAFETY: every receiver is such an object.
unsafe impl<M: Mode> Host<M> for Lists {
    fn lookup(&self, _: &Lookup) -> Case {
        Case::field(Slot::InObject(8))
    }

    fn perform(&self, _: &Cache<Self, M>, access: &Access) -> u64 {
        // SAFETY: as above.
        unsafe { *(access.receiver() as *const u64).add(1) }
    }
}

/// Counts a list's nodes in a loop whose label is on a site, with each assembler.
fn count_nodes<M: Mode>(cache: &Cache<Lists, M>) -> anyhow::Result<()> {
    let next = cache.template(Form::load(RDI, RAX))?;
    let (mut a, mut sites) = (CodeAsm::new(), Sites::new("iced"));
    let mut again = a.create_label();
    a.xor(ecx, ecx)?;
    a.set_label(&mut again)?;
    sites.emit(&mut a, &next, Name(0), Position::default());
    a.inc(ecx)?;
    a.mov(rdi, rax)?;
    a.test(rax, rax)?;
    a.jne(again)?;
    a.mov(eax, ecx)?;
    a.ret()?;
    let iced = cache.install(a.finish()?, sites)?;

    let (mut ops, mut sites) = (VecAssembler::<X64Relocation>::new(0), Sites::new("dynasm"));
    dynasm!(ops; .arch x64; xor ecx, ecx; again:);
    sites.emit_into(ops.offset().0, &mut ops, &next, Name(0), Position::default());
    dynasm!(ops; .arch x64; inc ecx; mov rdi, rax; test rax, rax; jne <again; mov eax, ecx; ret);
    let dynasm = cache.install(ops.finalize()?, sites)?;

    let last = [1u64, 0];
    let second = [1, &raw const last as u64];
    let first = [1, &raw const second as u64];
    for function in [iced, dynasm] {
        assert_eq!(call(&function, &raw const first as u64), 3);
        assert_eq!(cache.feedback(function.sites()[0])?.state, State::Monomorphic);
    }
    Ok(())
}

#[test]
fn sites_go_straight_into_either_assembler_in_both_modes() -> anyhow::Result<()> {
    let layout = Layout::new(Tag::none(), MapWord::bits32(0, 0));
    count_nodes(&Cache::new(layout, Lists, Options::new())?)?;
    let shared = Cache::shared(layout, Lists, Options::new())?;
    let _thread = shared.register_thread();
    count_nodes(&shared)
}

#[test]
fn a_field_of_one_copy_does_not_patch_another_field_of_the_other() {
    // `mov eax, 1`, `add eax, 2` and `ret`.
    let mut first = Assembled::from(vec![0xb8, 1, 0, 0, 0, 0x05, 2, 0, 0, 0, 0xc3]);
    let mut second = first.clone();
    let (moved, added) = (first.patchable::<Imm32>(0), second.patchable::<Imm32>(5));
    let space = icpatch::CodeSpace::new(Options::new()).unwrap();
    let function = space.install(second, "f").unwrap();
    assert!(space.patch(&function, moved.unwrap(), 100).is_err());
    space.patch(&function, added.unwrap(), 10).unwrap();
    assert_eq!(call(&function, 0), 11);
}

#[test]
fn a_field_may_lie_beside_a_site_but_not_in_it() {
    const MOV: [u8; 5] = [0xb8, 1, 0, 0, 0];
    let layout = Layout::new(Tag::none(), MapWord::bits32(0, 0));
    let cache = Cache::new(layout, Lists, Options::new()).unwrap();
    let template = cache.template(Form::load(RDI, RAX)).unwrap();
    let install = |field: usize| {
        let (mut bytes, mut sites) = (MOV.to_vec(), Sites::new("f"));
        sites.emit_into(MOV.len(), &mut bytes, &template, Name(1), Position::default());
        bytes.extend(MOV);
        let mut code = Assembled::from(bytes);
        code.patchable::<Imm32>(field).unwrap();
        cache.install(code, sites).map(drop).map_err(|error| error.to_string())
    };
    assert_eq!([install(0), install(MOV.len() + template.bytes().len())], [Ok(()), Ok(())]);
    assert_eq!(install(MOV.len()).unwrap_err(), "invalid site 0: it overlaps a patchable field");
}

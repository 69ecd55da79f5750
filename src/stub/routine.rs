//! The code that the sites of a template share, in place of a stub each.
//!
//! A stub costs its site two taken branches and code of its own, and with thousands of them the
//! branch predictor and the instruction cache hold neither. So a site can be *routed* instead: all its
//! bytes become one call, of a routine that stays hot, and its cases are data.
//!
//! ```text
//!     <padding>
//!     mov  s0, <route>         ; for the table, the site's number and then that of its name's row
//!     call <routine>           ; it returns, or jumps to a call's target or to the thunk
//! ```
//!
//! The call ends the site, so no return address is in a routine or within the site (rule 5).

use std::mem::offset_of;
use std::ops::Range;

use iced_x86::{Code, Instruction, Mnemonic, OpKind, Register};

use super::abi::{SPILT_NAME, SPILT_ROUTE};
use super::emitter::Emitter;
use super::megamorphic::{Wanted, WantedName, act, look_up, require_map, spill_map_of_immediate};
use super::operand::{at, indexed, low32};
use super::{Exits, HitPath};
use crate::asm::{self, Assembled, Assembler, TRAP, pad_with_nops};
use crate::model::{Guard, Probe, Record, Route};

/// What a routine needs in order to serve each name in a table.
#[derive(Clone, Copy)]
pub(crate) struct Rows {
    /// Any site's, but with the first row in place of its own.
    pub(crate) probe: Probe,
    /// The address of each row's name.
    pub(crate) names: usize,
}

const CACHE_LINE: usize = 64;

/// The lengths of the two instructions.
const MOVE: usize = 10;
const CALL: usize = 5;

impl HitPath {
    /// Whether its sites can be routed. That changes their opcodes at once, which other threads
    /// could not follow. A miss returns to the site's end, and so could not skip a barrier.
    pub(crate) fn can_route(&self) -> bool {
        let form = &self.form;
        let is_named = form.kind.guard() == Guard::Map && !form.kind.is_keyed();
        let has_room = form.inline_cases == 1 && self.bytes.len() >= MOVE + CALL;
        is_named && has_room && !self.is_shared && !form.is_tail && form.barrier_code().is_empty()
    }
}

/// The bytes of a routed site at `start`.
pub(crate) fn routed_site(site: &HitPath, start: usize, route: u64, routine: usize) -> Vec<u8> {
    let (length, s0) = (site.bytes.len(), site.form.scratch[0] as u8 - Register::RAX as u8);
    let mut bytes = Vec::with_capacity(length);
    pad_with_nops(&mut bytes, length - MOVE - CALL);
    bytes.extend([0x48 | s0 >> 3, 0xB8 | s0 & 7]);
    bytes.extend(route.to_le_bytes());
    bytes.push(0xE8);
    bytes.extend((routine.wrapping_sub(start + length) as u32).to_le_bytes());
    bytes
}

/// The routine for routes that hold a list or, with a `table`, for those that name a row of it.
/// Own in-object fields come first.
///
/// ```text
///     mov  [rsp - 24], s0
///     <tag test>
///     <probe the route, or the front>
///     <find the record, and do its op>
///     <the same for an immediate>
/// ```
///
/// It is to be put at the start of a cache line, and entered at the offset that is given with it.
pub(crate) fn routine(
    site: &HitPath,
    table: Option<Rows>,
    exits: &Exits,
) -> Result<(Assembled, usize), asm::Error> {
    let start = best_start(emit(site, table, exits, 0).instructions());
    let mut code = emit(site, table, exits, start).finish()?;
    code.alignment = CACHE_LINE;
    Ok((code, start))
}

/// Under Intel's JCC erratum a branch is not cached if it touches a multiple of 32 bytes, or if the
/// instruction that is fused with it does. Gives the first start at which the fewest do so, of those
/// that the commonest hit runs.
fn best_start(code: &[Instruction]) -> usize {
    const WINDOW: u64 = 32;
    let (mut branches, mut previous) = (Vec::new(), 0);
    for instruction in code {
        let is_last = matches!(instruction.mnemonic(), Mnemonic::Ret | Mnemonic::Jmp);
        if is_last {
            branches.push(instruction.ip()..instruction.next_ip());
            break;
        } else if matches!(instruction.op0_kind(), OpKind::NearBranch64) {
            branches.push(previous..instruction.next_ip());
        }
        previous = instruction.ip();
    }
    let touches =
        |start: u64, it: &Range<u64>| (start + it.start) / WINDOW != (start + it.end) / WINDOW;
    let count = |&start: &u64| branches.iter().filter(|branch| touches(start, branch)).count();
    (0..WINDOW).min_by_key(count).unwrap_or(0) as usize
}

fn emit(site: &HitPath, table: Option<Rows>, exits: &Exits, start: usize) -> Assembler {
    let (layout, form) = (&site.layout, &site.form);
    let mut emitter = Emitter::new(Assembler::keeping_instructions(), layout, form);
    emitter.asm.bytes(&vec![TRAP; start]);
    let immediates = form.admits_immediates(layout).then(|| emitter.asm.label());
    let spill = at(Register::RSP, SPILT_ROUTE);
    emitter.asm.emit(Instruction::with2(Code::Mov_rm64_r64, spill, emitter.s0));
    emitter.find_object(immediates.unwrap_or(emitter.miss));
    match table.map(|rows| rows.probe) {
        Some(Probe { row: Some(row), bits, .. }) => {
            emitter.probe_front(row, true, bits, false, exits)
        }
        None if layout.packs_fields(form.kind) => emitter.probe_route(exits),
        _ => {}
    }
    let wanted = Wanted { name: WantedName::Spilt, is_element: false, is_object: true };
    use_record(&mut emitter, wanted, table, exits);
    if let Some(immediates) = immediates {
        spill_map_of_immediate(&mut emitter, immediates);
        use_record(&mut emitter, Wanted { is_object: false, ..wanted }, table, exits);
    }
    emitter.asm.bind(emitter.miss);
    let number = match table {
        Some(_) => at(Register::RSP, SPILT_ROUTE + 4),
        None => {
            emitter.load_route();
            at(emitter.s0, offset_of!(Route, site) as i64)
        }
    };
    emitter.asm.emit(Instruction::with2(Code::Mov_r32_rm32, low32(emitter.s0), number));
    emitter.finish(exits)
}

/// ```text
///     in the table:                in a list:
///     mov  s1, [names + row]       mov  s1, [obj + MAP]
///     mov  [rsp - 32], s1          <find its place>
///     <probe both levels>          imul s1, s1, <size of a record>
///                                  add  s1, [route + RECORDS]
/// ```
fn use_record(emitter: &mut Emitter<'_>, wanted: Wanted, table: Option<Rows>, exits: &Exits) {
    let (s0, s1) = (emitter.s0, emitter.s1);
    if let Some(Rows { probe, names }) = table {
        let [route, name] = [SPILT_ROUTE, SPILT_NAME].map(|word| at(Register::RSP, word));
        emitter.asm.emit(Instruction::with2(Code::Mov_r32_rm32, low32(s1), route));
        emitter.constant(s0, names as u64);
        emitter.asm.emit(Instruction::with2(Code::Mov_r64_rm64, s1, indexed(s0, s1, 8, 0)));
        emitter.asm.emit(Instruction::with2(Code::Mov_rm64_r64, name, s1));
        emitter.untag();
        return look_up(emitter, wanted, &probe, exits);
    }
    emitter.load_map(s1, wanted.map(emitter));
    emitter.load_route();
    emitter.find_place();
    let (size, records) = (size_of::<Record>() as i32, at(s0, offset_of!(Route, records) as i64));
    emitter.asm.emit(Instruction::with3(Code::Imul_r64_rm64_imm32, s1, s1, size));
    emitter.asm.emit(Instruction::with2(Code::Add_r64_rm64, s1, records));
    require_map(emitter, wanted, emitter.miss);
    act(emitter, wanted, exits);
}

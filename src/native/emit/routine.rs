//! The code that the sites of a template share, in place of a stub each.
//!
//! A stub costs its site two taken branches and code of its own, and with thousands of them the
//! branch predictor and the instruction cache hold neither. So a site can be *routed* instead: its body
//! calls a routine that stays hot, and that finds the site's cases in its [`Row`].
//!
//! A routine ends a hit by returning, or by jumping to a call's target. It ends a miss by jumping to a
//! thunk, which then returns to the site's end. But that would pass over a fallback or a slow path, and
//! would run a write barrier. So for such sites a routine returns on a miss too, and the body goes on.
//!
//! Any routine is right with any row that its site may have, since it compares what it finds. A routine
//! that does not suit the row only misses.

use std::mem::offset_of;

use iced_x86::Register::RSP;

use super::abi::{SPILT_COLUMN, SPILT_NAME, SPILT_SITE};
use super::emitter::Emitter;
use super::megamorphic::{Wanted, WantedName, act, look_up, require_map, spill_map_of_immediate};
use super::operand::{at, indexed, low32, x86};
use super::{Exits, HitPath};
use crate::native::asm::Assembler;
use crate::site::Row;
use crate::table::Probe;

/// What one routine of a template is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Route {
    /// A site's row is at the address in `base_of_rows + 8 * position`.
    pub(crate) base_of_rows: usize,
    /// The table, with no name or column. A routine that has none serves lists.
    pub(crate) table: Option<Probe>,
    pub(crate) returns_on_miss: bool,
}

/// The site's position is in `s0`. Own in-object fields come first.
///
/// ```text
///     mov  [rsp - 32], s0
///     <put the column in s0, for a table>
///     <tag test>
///     <probe the row's packed words, or the front>
///     <find the record, and do its op>
///     <the same for an immediate>
/// ```
///
/// Thousands of rows would crowd the front out of the CPU's cache. So a site that has the room also gives
/// its name's column, in the upper half of `s0`, and a hit in the front then reads no row.
pub(crate) fn routine(site: &HitPath, route: Route, exits: &Exits) -> Assembler {
    let mut emitter = Emitter::new(&site.layout, &site.form);
    let s0 = emitter.s0;
    let has_fields = site.layout.packs_fields(site.form.kind);
    emitter.asm.emit(x86!(Mov_rm64_r64, at(RSP, SPILT_SITE), s0));
    if let Some(table) = route.table.filter(|_| has_fields) {
        if route.returns_on_miss {
            emitter.fetch_row(route.base_of_rows, true);
            let column = at(s0, offset_of!(Row, fields.column) as i64);
            emitter.asm.emit(x86!(Mov_r32_rm32, low32(s0), column));
            // The row may be of a table that has outgrown this front, which is then empty.
            emitter.asm.emit(x86!(And_rm32_imm32, low32(s0), (1u32 << table.bits) - 1));
        } else {
            emitter.asm.emit(x86!(Shr_rm64_imm8, s0, 32));
        }
        if site.layout.tag.is_masked() {
            emitter.asm.emit(x86!(Mov_rm32_r32, at(RSP, SPILT_COLUMN), low32(s0)));
        }
    }
    let immediates = emitter.begin();
    match route.table {
        Some(table) => emitter.probe_front(&table, site.is_shared, exits),
        None if has_fields => emitter.probe_row(route.base_of_rows, exits),
        None => {}
    }
    let wanted = Wanted { name: WantedName::Spilt, is_element: false, is_object: true };
    use_record(&mut emitter, wanted, route, exits);
    if let Some(immediates) = immediates {
        spill_map_of_immediate(&mut emitter, immediates);
        use_record(&mut emitter, Wanted { is_object: false, ..wanted }, route, exits);
    }
    emitter.asm.bind(emitter.miss);
    emitter.asm.emit(x86!(Mov_r32_rm32, low32(s0), at(RSP, SPILT_SITE)));
    emitter.finish(exits)
}

/// ```text
///     in the table:                in a list:
///     <fetch the row>              <fetch the row>
///     mov  s1, [row + NAME]        <find the map's place>
///     mov  [rsp - 24], s1          mov  s1, [row + OWN_RECORDS + s1 * 8]
///     <probe both levels>
/// ```
fn use_record(emitter: &mut Emitter<'_>, wanted: Wanted, route: Route, exits: &Exits) {
    let (s0, s1) = (emitter.s0, emitter.s1);
    if let Some(probe) = route.table {
        emitter.fetch_row(route.base_of_rows, false);
        emitter.asm.emit(x86!(Mov_r64_rm64, s1, at(s0, offset_of!(Row, name) as i64)));
        emitter.asm.emit(x86!(Mov_rm64_r64, at(RSP, SPILT_NAME), s1));
        emitter.untag();
        return look_up(emitter, wanted, &probe, exits);
    }
    let (map, width) = wanted.map(emitter);
    let map = if wanted.is_object { emitter.hold_map(false) } else { map };
    let is_first = wanted.is_object && !emitter.layout.packs_fields(emitter.form.kind);
    emitter.fetch_row(route.base_of_rows, is_first);
    emitter.find_place((map, width), offset_of!(Row, records.factor));
    let record = indexed(s0, s1, 8, offset_of!(Row, own_records) as i64);
    emitter.asm.emit(x86!(Mov_r64_rm64, s1, record));
    require_map(emitter, wanted, emitter.miss);
    act(emitter, wanted, exits);
}

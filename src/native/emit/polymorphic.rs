//! The stub that holds a site's cases beyond the inline one.

use iced_x86::Code;

use super::emitter::{Emitter, OperandsFrom};
use super::{Exits, HitPath};
use crate::case::{Guard, GuardSort, Op, Record};
use crate::native::asm::{Assembler, Label};

/// Selects among in-object fields, and then tries each other case in turn, with those of
/// immediates last. Maps with the same case share its code.
///
/// ```text
///       cmp  dword [obj + MAP], <map 1>
///       je   body
///       cmp  dword [obj + MAP], <map 2>
///       jne  next
/// body: <steps>
///       jmp  stored
/// next: ...
///       jmp  miss
/// ```
pub(crate) fn polymorphic(site: &HitPath, records: &[Record], exits: &Exits) -> Assembler {
    let (layout, form) = (&site.layout, &site.form);
    let mut emitter = Emitter::new(layout, form);
    let immediates = emitter.begin();
    let mut rest: Vec<&Record> =
        records.iter().filter(|it| it.immediate(layout).is_none()).collect();
    let fields = records.iter().filter(|record| record.is_plain_field());
    if fields.clone().count() > 1 && !form.kind.is_keyed() && !layout.tag.is_masked() {
        let next = emitter.asm.label();
        emitter.select(fields);
        emitter.asm.branch(Code::Js_rel32_64, next);
        emitter.access_selected();
        emitter.leave_after(Op::InObject, None, exits);
        emitter.asm.bind(next);
        rest.retain(|record| !record.is_plain_field());
    }
    while let Some(&first) = rest.first() {
        let is_alike = |record: &mut &Record| match first.guard {
            Guard::Map => **record == Record { map: record.map, ..*first },
            Guard::Word | Guard::Pair | Guard::None => *record == first,
        };
        let alike: Vec<&Record> = rest.extract_if(.., is_alike).collect();
        let (body, next) = (emitter.asm.label(), emitter.asm.label());
        emitter.require_name(first.op, Some(first), next);
        for record in &alike[1..] {
            emitter.guard(Some(record), emitter.s1);
            emitter.asm.branch(Code::Je_rel32_64, body);
        }
        emitter.admit(Some(first), next);
        emitter.asm.bind(body);
        hit(&mut emitter, first, next, exits);
    }
    if let Some(immediates) = immediates {
        emitter.miss_if(Code::Jmp_rel32_64);
        emitter.asm.bind(immediates);
        for record in records {
            let Some(position) = record.immediate(layout) else { continue };
            let next = emitter.asm.label();
            emitter.require_name(record.op, Some(record), next);
            emitter.test_immediate(position, next);
            hit(&mut emitter, record, next, exits);
        }
    }
    emitter.asm.bind(emitter.miss);
    emitter.finish(exits)
}

fn hit(emitter: &mut Emitter<'_>, record: &Record, next: Label, exits: &Exits) {
    emitter.second_guard(record.second_guard, OperandsFrom::Known(record), next);
    if record.op.is_accessor() {
        emitter.count(exits, 1);
    }
    emitter.steps(record.op, OperandsFrom::Known(record), next);
    emitter.leave_after(record.op, Some(record), exits);
    emitter.asm.bind(next);
    if record.second_guard.has(GuardSort::IS_WIDE) {
        emitter.untag();
    }
}

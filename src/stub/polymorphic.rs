//! The stub that holds a site's cases beyond the inline ones.

use iced_x86::Code;

use super::emitter::Emitter;
use super::steps::Operands;
use super::{Exits, HitPath};
use crate::asm::Assembler;
use crate::model::{Op, Record};

/// Selects among in-object fields, and then tries each other case in turn.
/// Maps with the same case share its code.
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
    let mut emitter = Emitter::new(Assembler::new(), layout, form);
    let mut rest: Vec<&Record> = records.iter().collect();
    let fields = records.iter().filter(|record| record.op == Op::InObject);
    if fields.clone().count() > 1 && !form.kind.is_keyed() && !layout.tag.is_masked() {
        let next = emitter.asm.label();
        emitter.select(fields.map(Some));
        emitter.asm.branch(Code::Js_rel32_64, next);
        emitter.access_selected();
        emitter.leave_after(Op::InObject, exits);
        emitter.asm.bind(next);
        rest.retain(|record| record.op != Op::InObject);
    }
    while let Some(&first) = rest.first() {
        let is_alike = |record: &mut &Record| **record == Record { map: record.map, ..*first };
        let alike: Vec<&Record> = rest.extract_if(.., is_alike).collect();
        let (body, next) = (emitter.asm.label(), emitter.asm.label());
        if form.kind.is_keyed() && !first.op.is_indexed() {
            emitter.compare_register(form.key, first.name, emitter.s1);
            emitter.asm.branch(Code::Jne_rel32_64, next);
        }
        for (at, record) in alike.iter().enumerate() {
            emitter.guard(Some(record), emitter.s1);
            if at + 1 < alike.len() {
                emitter.asm.branch(Code::Je_rel32_64, body);
            }
        }
        emitter.asm.branch(Code::Jne_rel32_64, next);
        emitter.asm.bind(body);
        emitter.steps(first.op, Operands::Known(first), next);
        emitter.leave_after(first.op, exits);
        emitter.asm.bind(next);
    }
    emitter.finish_stub(exits)
}

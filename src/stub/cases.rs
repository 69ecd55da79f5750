//! The stub that holds a site's cases beyond the inline ones.

use iced_x86::Code;

use super::access::Found;
use super::emitter::{Base, Emitter, masks};
use super::{Exits, Form};
use crate::asm::{Assembler, Label};
use crate::model::{Layout, Map, Op, Record};

/// The bytes before and after the site in a callable stub: `endbr64` and `ret`.
pub(crate) fn callable_wrapper() -> (&'static [u8], &'static [u8]) {
    (&[0xF3, 0x0F, 0x1E, 0xFA], &[0xC3])
}

/// Tries each case in turn. Maps with the same case share its code.
///
/// ```text
///       cmp  dword [obj + MAP], <map 1>
///       je   body
///       cmp  dword [obj + MAP], <map 2>
///       jne  next
/// body: <access>
///       jmp  stored
/// next: ...
///       jmp  miss
/// ```
pub(crate) fn polymorphic(
    layout: &Layout,
    form: &Form,
    records: &[Record],
    exits: &Exits,
) -> Assembler {
    let mut emitter = Emitter::new(Assembler::new(), layout, form);
    let mut groups: Vec<(Record, Vec<Map>)> = Vec::new();
    for record in records {
        let same = |(first, _): &&mut (Record, _)| *record == Record { map: record.map, ..*first };
        match groups.iter_mut().find(same) {
            Some((_, maps)) => maps.push(record.map),
            None => groups.push((*record, vec![record.map])),
        }
    }
    let is_field = |record: &Record| record.op == Op::InObject;
    let fields: Vec<Record> = records.iter().copied().filter(is_field).collect();
    if fields.len() > 1 && !form.kind.is_keyed() && !masks(layout) {
        emitter.select_field(&fields, exits);
        groups.retain(|(record, _)| !is_field(record));
    }
    for (record, maps) in &groups {
        emitter.group(record, maps, exits);
    }
    emitter.finish_stub(exits)
}

impl Emitter<'_> {
    /// Chooses among in-object fields without a branch, which varying receivers would mispredict.
    ///
    /// ```text
    ///     mov   s1, -1
    ///     cmp   dword [obj + MAP], <map>   ; these three for each case
    ///     mov   s0, <offset>
    ///     cmove s1, s0
    ///     test  s1, s1
    ///     js    next
    ///     mov   result, [obj + s1]
    ///     jmp   stored
    /// ```
    fn select_field(&mut self, fields: &[Record], exits: &Exits) {
        let next: Label = self.asm.label();
        self.begin_selection();
        for field in fields {
            self.compare_map(field.map, self.s0);
            self.constant(self.s0, field.slot.into());
            self.select_s0();
        }
        self.end_selection();
        self.asm.branch(Code::Js_rel32_64, next);
        self.access(self.in_object_at_s1(self.object()));
        self.leave(exits, exits.stored);
        self.asm.bind(next);
    }

    fn group(&mut self, record: &Record, maps: &[Map], exits: &Exits) {
        let [body, next]: [Label; 2] = [self.asm.label(), self.asm.label()];
        if self.form.kind.is_keyed() && record.op != Op::Element {
            self.compare_register(self.form.key, record.name, self.s1);
            self.asm.branch(Code::Jne_rel32_64, next);
        }
        for (at, &map) in maps.iter().enumerate() {
            self.compare_map(map, self.s1);
            if at + 1 < maps.len() {
                self.asm.branch(Code::Je_rel32_64, body);
            } else {
                self.asm.branch(Code::Jne_rel32_64, next);
            }
        }
        self.asm.bind(body);
        self.body(record, next, exits);
        self.asm.bind(next);
    }

    /// Does `record`'s access. `s0` is still the object wherever this goes to `next`.
    fn body(&mut self, record: &Record, next: Label, exits: &Exits) {
        let object: Base = self.object();
        match (record.op, self.layout.elements) {
            (Op::InObject | Op::OutOfLine, _) => {
                let field: Found = self.field(object, record);
                self.access(field);
            }
            (Op::InheritedInObject | Op::InheritedOutOfLine, _) => {
                self.constant(self.s0, record.word);
                let field: Found = self.field(Base::plain(self.s0), record);
                self.access(field);
            }
            (Op::AddInObject | Op::AddOutOfLine, _) => {
                let field: Found = self.field(object, record);
                self.initialise(field);
                self.constant(self.s1, record.word);
                self.set_map_from_s1();
            }
            (Op::Element, Some((storage, index))) => {
                self.decode_index(index, next);
                let element: Found = self.in_storage_at_s1(object, storage);
                self.access(element);
            }
            (Op::Constant, _) => self.constant(self.form.result, record.word),
            (Op::Accessor, _) => {
                self.constant(self.s1, record.word);
                return self.leave_to_accessor(exits);
            }
            (Op::Element | Op::End | Op::Table, _) => {
                return self.miss_if(Code::Jmp_rel32_64);
            }
        }
        self.leave(exits, exits.stored);
    }

    fn field(&mut self, holder: Base, record: &Record) -> Found {
        match self.layout.out_of_line {
            Some(storage) if record.op.is_out_of_line() => {
                self.in_storage(holder, storage, record.slot)
            }
            _ => self.in_object(holder, record.slot),
        }
    }
}

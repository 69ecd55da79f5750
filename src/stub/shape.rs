//! A site's hit path, encoded once.

use std::ops::Range;

use iced_x86::{Code, Instruction, Register};

use super::access::Found;
use super::emitter::{Emitter, at, low32};
use super::{Entries, Form};
use crate::asm::{
    self, Assembled, Assembler, Disp8, Disp32, Field, FieldType, Imm32, Imm64, Rel32, Span,
};
use crate::model::{InlineForm, Layout, Op, Record, Width};

/// The fields of one inline case. An element has no slot to patch.
#[derive(Debug)]
pub(crate) struct CaseFields {
    pub(crate) map: Span,
    pub(crate) slot: Option<Span>,
}

/// The bytes that sites are stamped from, and where their fields are.
#[derive(Debug)]
pub(crate) struct Shape {
    pub(crate) form: Form,
    /// What the cases that it holds inline do, if it holds any.
    pub(crate) inline: Option<Op>,
    pub(crate) bytes: Vec<u8>,
    pub(crate) alignment: usize,
    /// Where the write barrier starts.
    pub(crate) stored: usize,
    pub(crate) cases: Vec<CaseFields>,
    /// The jump taken when no inline case applies. It goes to the entry, or to a stub.
    pub(crate) dispatch: Span,
    /// Where each other jump to the entry ends.
    pub(crate) miss_branches: Vec<usize>,
    pub(crate) entries: Entries,
    /// The hit path in words, each with a mask of the bits that no fix-up changes.
    fixed: Vec<(u64, u64)>,
    /// A slot field holds `bias + scale * Record::slot`.
    slot_bias: i64,
    slot_scale: i64,
    slot_mask: u32,
}

enum MapField {
    Narrow(Field<Imm32>),
    Wide(Field<Imm64>),
}

enum SlotField {
    None,
    Number(Field<Imm32>),
    Displacement { field: Field<Disp32>, bias: i64, scale: i64 },
    ShortDisplacement { field: Field<Disp8>, bias: i64 },
}

impl Shape {
    pub(crate) fn new(layout: &Layout, form: Form, shared: bool) -> Result<Self, asm::Error> {
        let asm = if shared { Assembler::with_atomic_fields() } else { Assembler::new() };
        let mut emitter = Emitter::new(asm, layout, &form);
        let inline: InlineForm = layout.inline_form(form.kind);
        if form.tests_tag {
            emitter.test_tag();
        } else {
            emitter.untag();
        }
        let (cases, dispatch) = match (inline, form.inline_cases) {
            (InlineForm::None, _) | (_, 0) => (Vec::new(), emitter.dispatch(Code::Jmp_rel32_64)),
            (_, 1) => emitter.one_case(inline),
            (_, count) => emitter.several_cases(count),
        };
        let Emitter { mut asm, miss, miss_branches, .. } = emitter;
        let stored: usize = asm.offset();
        asm.bytes(&form.barrier);
        // Until a site is attached, its misses go to its end.
        asm.bind(miss);
        let code: Assembled = asm.finish()?;

        let (mut slot_bias, mut slot_scale, mut slot_mask): (i64, i64, u32) = (0, 1, u32::MAX);
        let cases = cases.into_iter().map(|(map, slot)| CaseFields {
            map: match map {
                MapField::Narrow(field) => code.span(field),
                MapField::Wide(field) => code.span(field),
            },
            slot: match slot {
                SlotField::None => None,
                SlotField::Number(field) => Some(code.span(field)),
                SlotField::ShortDisplacement { field, bias } => {
                    (slot_bias, slot_mask) = (bias, u8::MAX.into());
                    Some(code.span(field))
                }
                SlotField::Displacement { field, bias, scale } => {
                    (slot_bias, slot_scale) = (bias, scale);
                    Some(code.span(field))
                }
            },
        });
        let mut shape = Self {
            fixed: Vec::new(),
            cases: cases.collect(),
            dispatch: code.span(dispatch),
            entries: Entries::new(form.scratch[0])?,
            alignment: code.alignment,
            bytes: code.bytes,
            inline: inline.op().filter(|_| form.inline_cases > 0),
            form,
            stored,
            miss_branches,
            slot_bias,
            slot_scale,
            slot_mask,
        };
        shape.fixed = shape.fixed_words();
        Ok(shape)
    }

    fn fixed_words(&self) -> Vec<(u64, u64)> {
        let mut mask: Vec<u8> = vec![u8::MAX; self.stored];
        self.fixups().into_iter().for_each(|fixup| mask[fixup].fill(0));
        let word =
            |bytes: &[u8]| bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
        self.bytes.chunks(8).map(word).zip(mask.chunks(8).map(word)).collect()
    }

    /// What an inline slot field holds for `record`. An empty one holds 0.
    #[inline]
    pub(crate) fn slot_bits(&self, record: &Record) -> u32 {
        (self.slot_bias + self.slot_scale * i64::from(record.slot)) as u32 & self.slot_mask
    }

    /// Every range of bytes that is written once the site has an address, in order.
    pub(crate) fn fixups(&self) -> Vec<Range<usize>> {
        let mut ranges: Vec<Range<usize>> = self.patchable();
        ranges.extend(self.miss_branches.iter().map(|&end| end - 4..end));
        ranges.sort_by_key(|range| range.start);
        ranges
    }

    /// The ranges that change during the site's life, in order.
    pub(crate) fn patchable(&self) -> Vec<Range<usize>> {
        let cases = self.cases.iter().flat_map(|case| [Some(&case.map), case.slot.as_ref()]);
        let mut ranges: Vec<Range<usize>> =
            cases.flatten().chain([&self.dispatch]).map(Span::bytes).collect();
        ranges.sort_by_key(|range| range.start);
        ranges
    }

    /// Whether `site` is these bytes as [`link`](Self::link) left them, its cases' fields apart. At
    /// least seven more bytes follow the site.
    #[inline]
    pub(crate) fn is_linked(&self, site: &[u8], dispatch: isize, miss: isize) -> bool {
        let aims = |end: usize, target: isize| {
            site[end - 4..end] == ((target - end as isize) as i32).to_le_bytes()
        };
        let mut words = site.as_chunks().0.iter().zip(&self.fixed);
        words.all(|(&live, (word, mask))| (u64::from_le_bytes(live) ^ word) & mask == 0)
            && aims(self.dispatch.instruction.end, dispatch)
            && self.miss_branches.iter().all(|&end| aims(end, miss))
    }

    /// Points the jumps of `site`, a copy of these bytes, at places measured from its start.
    #[inline]
    pub(crate) fn link(&self, site: &mut [u8], dispatch: isize, miss: isize) {
        let mut aim = |end: usize, target: isize| {
            site[end - 4..end].copy_from_slice(&((target - end as isize) as i32).to_le_bytes());
        };
        aim(self.dispatch.instruction.end, dispatch);
        self.miss_branches.iter().for_each(|&end| aim(end, miss));
    }
}

type Fields = (Vec<(MapField, SlotField)>, Field<Rel32>);

impl Emitter<'_> {
    fn dispatch(&mut self, branch: Code) -> Field<Rel32> {
        self.asm.patchable_branch(branch, self.miss)
    }

    /// ```text
    ///     32-bit map:                    64-bit map:
    ///     cmp  dword [obj + MAP], <map>  mov  spare, <map>
    ///                                    cmp  [obj + MAP], spare
    /// ```
    fn compare_patchable_map(&mut self, spare: Register) -> MapField {
        let (word, none) = (self.map_word(), self.layout.map.none.0);
        if self.layout.map.width == Width::Bits32 {
            let compare = Instruction::with2(Code::Cmp_rm32_imm32, word, none as u32);
            return MapField::Narrow(self.asm.patchable(compare));
        }
        let field = self.asm.patchable(Instruction::with2(Code::Mov_r64_imm64, spare, none));
        self.asm.emit(Instruction::with2(Code::Cmp_rm64_r64, word, spare));
        MapField::Wide(field)
    }

    /// ```text
    ///           cmp  dword [obj + MAP], <map>
    /// dispatch: jne  <miss, or a stub>
    ///           mov  result, [obj + <offset>]
    /// ```
    ///
    /// A key that is no index jumps back to `dispatch` with ZF clear, so one jump serves both.
    fn one_case(&mut self, inline: InlineForm) -> Fields {
        let map: MapField = self.compare_patchable_map(self.s1);
        let again = self.asm.label();
        self.asm.bind(again);
        let dispatch: Field<Rel32> = self.dispatch(Code::Jne_rel32_64);
        let object = self.object();
        let slot: SlotField = match inline {
            InlineForm::Element(storage, index) => {
                self.decode_index(index, again);
                let element: Found = self.in_storage_at_s1(object, storage);
                self.access(element);
                SlotField::None
            }
            InlineForm::OutOfLine(storage) if storage.length.is_some() => {
                let index = Instruction::with2(Code::Mov_r32_imm32, low32(self.s1), 0);
                let index: Field<Imm32> = self.asm.patchable(index);
                let field: Found = self.in_storage_at_s1(object, storage);
                self.access(field);
                SlotField::Number(index)
            }
            InlineForm::OutOfLine(storage) => {
                self.hop(object, storage);
                let field = Found { operand: at(self.s0, 0), hole: storage.hole };
                let (bias, scale) = (storage.start.into(), storage.stride.into());
                SlotField::Displacement { field: self.access_patchable(field), bias, scale }
            }
            InlineForm::InObject | InlineForm::None => {
                let field =
                    Found { operand: at(object.register, 0), hole: self.layout.in_object_hole };
                let last: i64 = object.bias + i64::from(self.layout.object_size) - 8;
                if i8::try_from(object.bias).is_ok() && i8::try_from(last).is_ok() {
                    SlotField::ShortDisplacement {
                        field: self.access_patchable(field),
                        bias: object.bias,
                    }
                } else {
                    let (field, bias) = (self.access_patchable(field), object.bias);
                    SlotField::Displacement { field, bias, scale: 1 }
                }
            }
        };
        (vec![(map, slot)], dispatch)
    }

    fn access_patchable<T: FieldType>(&mut self, slot: Found) -> Field<T> {
        let field: Field<T> = self.asm.patchable(self.begin_access(slot));
        self.end_access(slot);
        field
    }

    /// ```text
    ///     mov   s1, -1
    ///     cmp   dword [obj + MAP], <map>   ; these three for each case
    ///     mov   s0, <offset>
    ///     cmove s1, s0
    ///     test  s1, s1
    ///     js    <miss, or a stub>
    ///     mov   result, [obj + s1]
    /// ```
    fn several_cases(&mut self, count: usize) -> Fields {
        self.begin_selection();
        let cases = (0..count).map(|_| {
            let map: MapField = self.compare_patchable_map(self.s0);
            let offset =
                self.asm.patchable(Instruction::with2(Code::Mov_r32_imm32, low32(self.s0), 0));
            self.select_s0();
            (map, SlotField::Number(offset))
        });
        let cases: Vec<(MapField, SlotField)> = cases.collect();
        self.end_selection();
        let dispatch: Field<Rel32> = self.dispatch(Code::Js_rel32_64);
        self.access(self.in_object_at_s1(self.object()));
        (cases, dispatch)
    }

    /// A move, and not the shorter `or`, so that it does not wait for the last site's `s1`.
    pub(super) fn begin_selection(&mut self) {
        self.constant(self.s1, u32::MAX.into());
    }

    pub(super) fn select_s0(&mut self) {
        self.asm.emit(Instruction::with2(Code::Cmove_r32_rm32, low32(self.s1), low32(self.s0)));
    }

    /// Sets SF if nothing was selected.
    pub(super) fn end_selection(&mut self) {
        self.asm.emit(Instruction::with2(Code::Test_rm32_r32, low32(self.s1), low32(self.s1)));
    }
}

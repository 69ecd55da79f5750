//! The inline case of a site that has room for more than a field: one body for each sort of case.
//!
//! ```text
//!     closed:                      open:
//!     jmp  <miss, or a stub>       cmp  dword [obj + MAP], <map>   ; whichever guard it needs
//!     <whatever was there>         jne  <miss, or a stub>
//!                                  <padding>
//!                                  call <target>                   ; whichever steps
//! ```
//!
//! The site's first five bytes are its *gate*. While they are a jump no thread enters the rest, so
//! that can be written whole, opcodes too (rule 1). A body's first instruction covers the gate, so
//! no thread is ever paused inside it. A call ends the site, so no return address is in a body.

use std::ops::Range;

use iced_x86::{Code, Decoder, DecoderOptions, Instruction};

use super::emitter::{Emitter, Operand, Operands};
use super::operand::untracked;
use super::{Aims, Branches, Form};
use crate::asm::{self, Assembler, Encoding, Imm64, Rel32, Span, TRAP};
use crate::model::{Effect, Guard, Layout, Op, Record, Room, Steps};

/// The length and the opcode of `jmp rel32`.
pub(crate) const GATE: usize = 5;
pub(crate) const JUMP: u8 = 0xE9;

/// A segment prefix, which makes an instruction longer and changes nothing else.
const FILLER: u8 = 0x2E;
/// It is quicker to jump over more padding than this.
const MOST_PADDING: usize = 45;

/// The cases that one body serves.
#[derive(Clone, Copy, Debug)]
struct Sort {
    op: Op,
    immediate: Option<usize>,
    has_far_target: bool,
}

#[derive(Debug)]
pub(crate) struct Body {
    sort: Sort,
    bytes: Vec<u8>,
    fields: Vec<(Span, Operand)>,
    pub(crate) branches: Branches,
}

impl Body {
    /// Whether it can hold `record` at the address `start`.
    pub(crate) fn fits(&self, layout: &Layout, record: &Record, start: usize) -> bool {
        let encodes = |(span, of): &(Span, Operand)| span.encode(start, of.of(record)).is_some();
        (self.sort.op, self.sort.immediate) == (record.op, record.immediate(layout))
            && self.fields.iter().all(encodes)
    }

    /// Each field, and its bits for a record that fits.
    pub(crate) fn fields(
        &self,
        record: &Record,
        start: usize,
    ) -> impl Iterator<Item = (&Span, u64)> {
        self.fields
            .iter()
            .filter_map(move |(span, of)| Some((span, span.encode(start, of.of(record))?)))
    }

    /// Whether one store can give it another target while other threads run it.
    pub(crate) fn can_retarget(&self) -> bool {
        self.fields.iter().any(|(span, _)| span.encoding == Encoding::Relative32)
    }

    /// The bytes of an open site.
    pub(crate) fn image(&self, record: &Record, start: usize, aims: Aims) -> Vec<u8> {
        let mut image = self.bytes.clone();
        self.fields(record, start).for_each(|(span, bits)| span.stamp(&mut image, bits));
        self.branches.link(&mut image, aims);
        image
    }

    pub(crate) fn patchable(&self) -> Vec<Range<usize>> {
        self.branches.patchable(self.fields.iter().map(|(span, _)| span.bytes()))
    }
}

/// Encodes the bodies of one form.
pub(super) struct Bodies<'a> {
    pub(super) layout: &'a Layout,
    pub(super) form: &'a Form,
    pub(super) is_shared: bool,
    pub(super) may_add: bool,
}

impl Bodies<'_> {
    /// The least room that holds each sort which the form asks for, and every body that fits it.
    pub(super) fn encode(&self) -> Result<(usize, Vec<Body>), asm::Error> {
        let (sorts, Self { layout, form, .. }) = (self.sorts(), self);
        let is_asked_for = |op: Op| form.rooms.asks_for(op, layout);
        let usual =
            if form.kind.is_access() { layout.inline_op(form.kind) } else { Some(Op::Constant) };
        let usual = usual.filter(|_| !sorts.iter().any(|sort| is_asked_for(sort.op)));
        let wanted = sorts.iter().filter(|sort| {
            (is_asked_for(sort.op) || Some(sort.op) == usual)
                && (sort.immediate.is_none() || form.rooms.has(Room::Immediate))
                && (!sort.has_far_target || form.rooms.has(Room::FarTarget))
        });

        // In shared mode the gate is written as one whole word.
        let mut room = if self.is_shared { 8 } else { GATE };
        for &sort in wanted.clone() {
            room = room.max(self.emit(sort, 0, 0)?.bytes.len());
        }
        'grow: loop {
            for &sort in wanted.clone() {
                if self.fit(sort, room)?.is_none() {
                    room += 1;
                    continue 'grow;
                }
            }
            let bodies = sorts.iter().filter_map(|&sort| self.fit(sort, room).transpose());
            return Ok((room, bodies.collect::<Result<_, _>>()?));
        }
    }

    /// Every sort of case that could be inline, with near targets before far ones.
    fn sorts(&self) -> Vec<Sort> {
        let Self { layout, form, may_add, .. } = *self;
        let immediates = if form.admits_immediates(layout) { layout.immediates().len() } else { 0 };
        let can_be_inline = |op: &&Op| match op.steps() {
            _ if form.inline_cases == 0 || !op.serves(form.kind) || !layout.allows(**op) => false,
            _ if op.is_indexed() && !form.kind.is_keyed() => false,
            Steps::Slot(_, _, Effect::Add | Effect::Append) => may_add,
            Steps::Slot(..) | Steps::Constant | Steps::Call | Steps::Continue => true,
            Steps::Accessor => false,
        };
        let mut sorts = Vec::new();
        for &op in Op::ALL.iter().filter(can_be_inline) {
            let immediates = (0..immediates).filter(|_| !op.needs_object()).map(Some);
            for immediate in [None].into_iter().chain(immediates) {
                sorts.push(Sort { op, immediate, has_far_target: false });
                if op.steps() == Steps::Call {
                    sorts.push(Sort { op, immediate, has_far_target: true });
                }
            }
        }
        sorts
    }

    /// A body of exactly `room` bytes, if there is one.
    fn fit(&self, sort: Sort, room: usize) -> Result<Option<Body>, asm::Error> {
        for fillers in 0..GATE {
            let body = self.emit(sort, fillers, room)?;
            let first = Decoder::new(64, &body.bytes, DecoderOptions::NONE).decode();
            let is_torn = |(span, _): &(Span, Operand)| {
                self.is_shared && span.encoding == Encoding::Relative32 && span.offset % 8 > 4
            };
            if body.bytes.len() == room && first.len() >= GATE && !body.fields.iter().any(is_torn) {
                return Ok(Some(body));
            }
        }
        Ok(None)
    }

    /// A body that is padded to `room`, unless it is longer.
    fn emit(&self, sort: Sort, fillers: usize, room: usize) -> Result<Body, asm::Error> {
        let Self { layout, form, is_shared, .. } = *self;
        let mut emitter = Emitter::new(Assembler::new(), layout, form);
        let dispatch = emitter.dispatch;
        emitter.aligns_dispatch = is_shared && !form.calls_out();
        emitter.asm.bytes(&[FILLER; GATE][..fillers]);
        if let Some(position) = sort.immediate {
            emitter.test_immediate(position, dispatch);
        } else {
            if form.kind.guard() == Guard::Map {
                emitter.find_object(dispatch);
            }
            emitter.admit(None, dispatch);
        }
        if form.kind.is_keyed() && !sort.op.is_indexed() {
            emitter.require(form.key, Operand::Name, None, dispatch);
        }
        emitter.steps(sort.op, Operands::Patched, dispatch);
        if sort.op.steps() == Steps::Call {
            self.call(&mut emitter, sort.has_far_target, room);
        }
        let Emitter { mut asm, miss, branches, fields, .. } = emitter;
        let rest = room.saturating_sub(asm.offset());
        if form.is_tail {
            asm.bytes(&vec![TRAP; rest]);
        } else if rest > MOST_PADDING {
            asm.branch(Code::Jmp_rel32_64, miss);
            asm.nops(rest - GATE);
        } else {
            asm.nops(rest);
        }
        asm.bind(miss);
        asm.bind(dispatch);
        let code = asm.finish()?;
        let fields = fields.into_iter().map(|(at, of)| (code.fields[at].clone(), of)).collect();
        Ok(Body { sort, bytes: code.bytes, fields, branches })
    }

    /// ```text
    ///     call <target>            ; or:  mov s1, <target>
    ///                                     notrack call s1
    /// ```
    fn call(&self, emitter: &mut Emitter<'_>, is_far: bool, room: usize) {
        let (is_tail, s1) = (self.form.is_tail, emitter.s1);
        let mut branch = Assembler::new();
        let (near, far) = match is_tail {
            true => (Code::Jmp_rel32_64, Code::Jmp_rm64),
            false => (Code::Call_rel32_64, Code::Call_rm64),
        };
        if is_far {
            let target = Instruction::with2(Code::Mov_r64_imm64, s1, 0u64);
            emitter.patchable::<Imm64>(target, Operand::Target);
            branch.emit(untracked(Instruction::with1(far, s1)));
        }
        if !is_tail {
            let length = if is_far { branch.offset() } else { GATE };
            emitter.asm.nops(room.saturating_sub(emitter.asm.offset() + length));
        } else if self.is_shared && !is_far {
            emitter.align_branch(near);
        }
        if is_far {
            emitter.asm.emit(untracked(Instruction::with1(far, s1)));
        } else {
            emitter.patchable::<Rel32>(Instruction::with_branch(near, 0), Operand::Target);
        }
    }
}

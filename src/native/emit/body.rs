//! What a site's own bytes can be: one *body* for each sort of thing that it can hold.
//!
//! ```text
//!     a case:                          routed:                  closed:
//!     cmp  dword [obj + MAP], <map>    mov  s0, <site>          jmp  <miss, or a stub>
//!     jne  <miss, or a stub>           <padding>                <whatever was there>
//!     mov  result, [obj + <offset>]    call <routine>
//! ```
//!
//! A site's first five bytes are its *gate*. While they are a jump no thread enters the rest, so another
//! body can be written there, opcodes too (rule 1). In shared mode a body's first instruction covers the
//! gate, so no thread is ever paused inside it. A call of the VM's code ends the site, so no frame
//! returns into a body.

use iced_x86::{Code, Decoder, DecoderOptions, Instruction};
use smallvec::SmallVec;

use super::emitter::{Emitter, OperandsFrom};
use super::operand::{low32, untracked, x86};
use super::{Form, Links, Operand};
use crate::case::{Effect, Guard, GuardSort, Layout, Op, Record, Room, Steps};
use crate::native::asm::{self, Assembler, Encoding, Imm32, Imm64, Label, Rel32, Span, TRAP};

/// The length and the opcode of `jmp rel32`.
pub(crate) const GATE: usize = 5;
pub(crate) const JUMP: u8 = 0xE9;

/// A segment prefix, which makes an instruction longer and changes nothing else.
const FILLER: u8 = 0x2E;
/// It is quicker to jump over more padding than this.
const MOST_PADDING: usize = 45;

/// What one body is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sort {
    /// A jump to the miss, or to a stub.
    Closed,
    /// The cases with this op and sort of second guard, for objects or else for that one of the layout's
    /// immediates.
    Case { op: Op, guard: GuardSort, immediate: Option<usize>, has_far_target: bool },
    /// A call of a [routine](super::routine). Its word is the site's position and, if there is room,
    /// its name's column. Its target is the routine.
    Routed { returns_on_miss: bool },
}

#[derive(Debug)]
pub(crate) struct Body {
    pub(crate) sort: Sort,
    pub(crate) bytes: Vec<u8>,
    pub(crate) fields: Vec<(Span, Operand)>,
    pub(crate) links: Links,
}

impl Body {
    /// Whether it can hold the case `record` at the address `start`.
    pub(crate) fn fits(&self, layout: &Layout, record: &Record, start: usize) -> bool {
        matches!(self.sort, Sort::Case { op, guard, immediate, .. }
            if (op, guard) == (record.op, record.second_guard) && immediate == record.immediate(layout))
            && self.fields.iter().all(|(span, of)| span.encode(start, of.of(record)).is_some())
    }

    /// Whether one store can give it another target while other threads run it (rule 6).
    pub(crate) fn can_retarget(&self) -> bool {
        let is_near = |span: &Span| span.encoding == Encoding::Relative32;
        self.fields.iter().any(|(span, _)| is_near(span) && span.offset % 8 <= 4)
    }

    /// Its bytes at the address `start`, before its branches are linked.
    pub(crate) fn image(&self, operands: &Record, start: usize) -> SmallVec<[u8; 64]> {
        let mut image = SmallVec::from_slice(&self.bytes);
        for (span, operand) in &self.fields {
            span.stamp(&mut image, span.wrap(start, operand.of(operands) as usize));
        }
        image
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
    /// Every body that fits the least room which holds what the form asks for. The closed one is first,
    /// and those of cases follow it.
    pub(super) fn encode(&self) -> Result<Vec<Body>, asm::Error> {
        let (cases, form) = (self.sorts_of_cases(), self.form);
        let wanted = self.wanted_among(&cases);
        // In shared mode the gate is written as one whole word.
        let mut room = if self.is_shared { 8 } else { GATE };
        for &sort in &wanted {
            room = room.max(self.emit(sort, 0, 0)?.bytes.len());
        }
        let fit = |sorts: &[Sort], room| -> Result<Vec<Body>, asm::Error> {
            sorts.iter().filter_map(|&sort| self.fit(sort, room).transpose()).collect()
        };
        while fit(&wanted, room)?.len() < wanted.len() {
            room += 1;
        }
        let mut sorts = [&[Sort::Closed], &cases[..]].concat();
        if form.kind.guard() == Guard::Map && !form.kind.is_keyed() {
            sorts.extend([false, true].map(|returns_on_miss| Sort::Routed { returns_on_miss }));
        }
        fit(&sorts, room)
    }

    /// Every sort of case that could be inline, with near targets before far ones.
    fn sorts_of_cases(&self) -> Vec<Sort> {
        let Self { layout, form, may_add, .. } = *self;
        let immediates = if form.admits_immediates(layout) { layout.immediates().len() } else { 0 };
        let can_be_inline = |&op: &Op| match form.steps_of(op) {
            _ if form.has_usual_body() => Some(op) == layout.inline_op(form.kind),
            _ if !op.serves(form.kind) || !layout.allows(op) => false,
            _ if op.is_indexed() && !form.kind.is_keyed() => false,
            Steps::Slot(_, _, Effect::Add | Effect::Append) => may_add,
            Steps::Slot(..) | Steps::Constant | Steps::Continue => true,
            Steps::Call => op == Op::Call,
            Steps::Accessor => false,
            // A setter would return to the write barrier.
            Steps::DirectAccessor => form.barrier_code().is_empty(),
        };
        let guards = GuardSort::all().filter(|&it| form.rooms.asks_for_guard(it));
        let mut sorts = Vec::new();
        for guard in [GuardSort::NONE].into_iter().chain(guards) {
            let in_receiver: bool = guard.has(GuardSort::IN_RECEIVER);
            let has_place: bool = !in_receiver || form.kind.guard() == Guard::Map;
            for op in Op::ALL.iter().copied().filter(|op| has_place && can_be_inline(op)) {
                let immediates = (0..immediates).filter(|_| !op.needs_object() && !in_receiver);
                for immediate in [None].into_iter().chain(immediates.map(Some)) {
                    let sort = |has_far_target| Sort::Case { op, guard, immediate, has_far_target };
                    sorts.push(sort(false));
                    sorts.extend(op.calls().then(|| sort(true)));
                }
            }
        }
        sorts
    }

    /// Those that the form asks for room for or, if it asks for none of them, the usual one.
    fn wanted_among(&self, sorts: &[Sort]) -> Vec<Sort> {
        let Self { layout, form: Form { kind, rooms, .. }, .. } = *self;
        let with = |is_wanted: &dyn Fn(Op) -> bool| -> Vec<Sort> {
            let has_room = |sort: &Sort| {
                matches!(*sort, Sort::Case { op, immediate, has_far_target, .. } if is_wanted(op)
                    && (immediate.is_none() || rooms.has(Room::Immediate))
                    && (!has_far_target || rooms.has(Room::FarTarget)))
            };
            sorts.iter().copied().filter(has_room).collect()
        };
        let usual = if kind.is_access() { layout.inline_op(*kind) } else { Some(Op::Constant) };
        let asked_for = with(&|op| rooms.asks_for(op, layout));
        if asked_for.is_empty() { with(&|op| Some(op) == usual) } else { asked_for }
    }

    /// A body of exactly `room` bytes, if there is one.
    fn fit(&self, sort: Sort, room: usize) -> Result<Option<Body>, asm::Error> {
        let is_near_call =
            matches!(sort, Sort::Case { op, has_far_target: false, .. } if op.calls());
        for fillers in 0..GATE {
            let body = self.emit(sort, fillers, room)?;
            let first = || Decoder::new(64, &body.bytes, DecoderOptions::NONE).decode();
            let suits_threads = || first().len() >= GATE && (!is_near_call || body.can_retarget());
            if body.bytes.len() == room && (!self.is_shared || suits_threads()) {
                return Ok(Some(body));
            }
        }
        Ok(None)
    }

    /// A body that is padded to `room`, unless it is longer.
    fn emit(&self, sort: Sort, fillers: usize, room: usize) -> Result<Body, asm::Error> {
        let Self { layout, form, is_shared, .. } = *self;
        let mut emitter = Emitter::new(layout, form);
        // Other threads run the usual body while its map changes (rule 6).
        let is_usual: bool = form.has_usual_body() && matches!(sort, Sort::Case { .. });
        emitter.asm.atomic_fields = is_shared && is_usual;
        emitter.is_live = is_shared && !form.calls_out();
        let (miss, dispatch) = (emitter.miss, emitter.dispatch);
        if form.calls_out() {
            // A call site misses only by way of its entry's call, which is where it dispatches to.
            emitter.miss = dispatch;
        }
        emitter.asm.bytes(&[FILLER; GATE][..fillers]);
        match sort {
            Sort::Closed => emitter.branch(Code::Jmp_rel32_64, emitter.dispatch),
            Sort::Case { op, guard, immediate, has_far_target } => {
                self.guard(&mut emitter, op, immediate);
                emitter.second_guard(guard, OperandsFrom::Patched, dispatch);
                emitter.steps(op, OperandsFrom::Patched, emitter.dispatch);
                if has_far_target {
                    let target = x86!(Mov_r64_imm64, emitter.s1, 0u64);
                    emitter.patchable::<Imm64>(target, Operand::Target);
                }
                if op.calls() {
                    self.call(&mut emitter, has_far_target, form.is_tail, room);
                }
            }
            Sort::Routed { returns_on_miss } => self.route(&mut emitter, returns_on_miss, room),
        }
        let Emitter { mut asm, direct_call, links, fields, .. } = emitter;
        let rest = room.saturating_sub(asm.offset());
        if sort == Sort::Closed || !form.is_tail && rest <= MOST_PADDING {
            asm.nops(rest);
        } else if form.is_tail {
            asm.bytes(&vec![TRAP; rest]);
        } else {
            asm.branch(Code::Jmp_rel32_64, miss);
            asm.nops(rest - GATE);
        }
        // Until a site is linked, its branches go to its end.
        [miss, dispatch, direct_call].into_iter().for_each(|label| asm.bind(label));
        let code = asm.finish()?;
        let fields = fields.into_iter().map(|(at, of)| (code.fields[at].clone(), of)).collect();
        Ok(Body { sort, bytes: code.bytes, fields, links: Links(links) })
    }

    /// Leaves the site unless the receiver, and the key if there is one, are those of the case.
    fn guard(&self, emitter: &mut Emitter<'_>, op: Op, immediate: Option<usize>) {
        let dispatch: Label = emitter.dispatch;
        if let Some(position) = immediate {
            emitter.test_immediate(position, dispatch);
        } else {
            let can_miss = !self.form.admits_immediates(self.layout);
            emitter.find_object(if can_miss { emitter.miss } else { dispatch });
            emitter.admit(None, dispatch);
        }
        emitter.require_name(op, None, dispatch);
    }

    /// ```text
    ///     mov  s0, <column, site>      mov  s0, <site>      ; if the routine returns on a miss
    ///     <padding>                    call <routine>
    ///     call <routine>               jc   <miss>
    ///                                  notrack call s1      ; at a call site
    ///                                  jz   <direct call>   ; if the form calls accessors
    /// ```
    fn route(&self, emitter: &mut Emitter<'_>, returns_on_miss: bool, room: usize) {
        let s0 = emitter.s0;
        if returns_on_miss || !self.layout.packs_fields(self.form.kind) {
            emitter.patchable::<Imm32>(x86!(Mov_r32_imm32, low32(s0), 0), Operand::Word);
        } else {
            emitter.patchable::<Imm64>(x86!(Mov_r64_imm64, s0, 0u64), Operand::Word);
        }
        self.call(emitter, false, false, if returns_on_miss { 0 } else { room });
        if returns_on_miss {
            emitter.branch(Code::Jb_rel32_64, emitter.dispatch);
            if self.form.kind.is_call() {
                self.call(emitter, true, self.form.is_tail, room);
            } else if self.form.calls_accessors {
                emitter.branch(Code::Je_rel32_64, emitter.direct_call);
            }
        }
    }

    /// Calls the target, or else the address in `s1`. The call ends at `room`, unless it is a jump.
    fn call(&self, emitter: &mut Emitter<'_>, is_in_s1: bool, is_tail: bool, room: usize) {
        let (near, indirect) = match is_tail {
            true => (Code::Jmp_rel32_64, Code::Jmp_rm64),
            false => (Code::Call_rel32_64, Code::Call_rm64),
        };
        let through_s1 = untracked(Instruction::with1(indirect, emitter.s1));
        let mut sample = Assembler::new();
        sample.emit(through_s1.clone());
        if !is_tail {
            let length = if is_in_s1 { sample.offset() } else { GATE };
            emitter.asm.nops(room.saturating_sub(emitter.asm.offset() + length));
        } else if self.is_shared && !is_in_s1 {
            emitter.align_branch(near);
        }
        if is_in_s1 {
            emitter.asm.emit(through_s1);
        } else {
            emitter.patchable::<Rel32>(Instruction::with_branch(near, 0), Operand::Target);
        }
    }
}

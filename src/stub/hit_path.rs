//! A site's hit path, encoded once.
//!
//! ```text
//!           one inline case:                   several:
//!           cmp  dword [obj + MAP], <map>      <select a field>
//! dispatch: jne  <miss, or a stub>             js   <miss, or a stub>
//!           mov  result, [obj + <offset>]      mov  result, [obj + s1]
//! ```
//!
//! A key that is no index jumps back to `dispatch` with ZF clear, so one jump serves both. A
//! site with room for other cases is only a jump, until it is given a [`Body`].

use std::ops::Range;

use iced_x86::Code;

use super::body::Bodies;
use super::emitter::{Emitter, Operand, Operands};
use super::{Aims, Body, Branches, Entries, Form, GATE};
use crate::asm::{self, Assembler, Label, Span};
use crate::model::{Guard, Layout, Record};

/// A field of an inline case.
#[derive(Debug)]
pub(crate) struct CaseField {
    pub(crate) span: Span,
    operand: Operand,
    /// What it holds in the template.
    pub(crate) initial: u64,
    mask: u64,
}

impl CaseField {
    /// What it holds in `site`, which the function's entries follow.
    #[inline]
    pub(crate) fn read(&self, site: &[u8]) -> u64 {
        site[self.span.offset..].first_chunk().map_or(0, |&it| u64::from_le_bytes(it) & self.mask)
    }

    /// What it holds once `record` has been written.
    #[inline]
    pub(crate) fn bits(&self, record: &Record) -> u64 {
        self.operand.of(record) & self.mask
    }
}

/// The bytes that sites are stamped from, and where their fields are.
#[derive(Debug)]
pub(crate) struct HitPath {
    pub(crate) layout: Layout,
    pub(crate) form: Form,
    pub(crate) is_shared: bool,
    pub(crate) is_gated: bool,
    pub(crate) bytes: Vec<u8>,
    pub(crate) alignment: usize,
    /// Where the write barrier starts.
    pub(crate) stored: usize,
    /// The fields of each inline case, with the map last, as it is written (rule 1).
    pub(crate) cases: Vec<Vec<CaseField>>,
    /// What a gated site can hold instead.
    pub(crate) bodies: Vec<Body>,
    pub(crate) branches: Branches,
    pub(crate) entries: Entries,
    /// The hit path in words, each with a mask of the bits that no fix-up changes.
    fixed: Vec<(u64, u64)>,
}

impl HitPath {
    pub(crate) fn new(
        layout: Layout,
        form: Form,
        is_shared: bool,
        may_add: bool,
    ) -> Result<Self, asm::Error> {
        let asm = if is_shared { Assembler::with_atomic_fields() } else { Assembler::new() };
        let mut emitter = Emitter::new(asm, &layout, &form);
        let (dispatch, mut bodies) = (emitter.dispatch, Vec::new());
        emitter.aligns_dispatch = is_shared;
        if form.is_gated() {
            let room;
            (room, bodies) =
                Bodies { layout: &layout, form: &form, is_shared, may_add }.encode()?;
            emitter.branch(Code::Jmp_rel32_64, dispatch);
            emitter.asm.nops(room - GATE);
        } else {
            emit_fields(&mut emitter);
        }
        let Emitter { mut asm, miss, branches, fields, .. } = emitter;
        let stored = asm.offset();
        asm.bytes(form.barrier_code());
        // Until a site is attached, its misses go to its end.
        asm.bind(miss);
        asm.bind(dispatch);
        let code = asm.finish()?;

        let mut cases: Vec<Vec<CaseField>> = Vec::new();
        for (index, operand) in fields {
            let span = code.fields[index].clone();
            let (initial, mask) = (span.read(&code.bytes), u64::MAX >> (64 - 8 * span.width()));
            let field = CaseField { span, operand, initial, mask };
            match cases.last_mut().filter(|_| operand != Operand::Map) {
                Some(case) => case.insert(0, field),
                None => cases.push(vec![field]),
            }
        }
        let mut path = Self {
            entries: Entries::new(&form)?,
            alignment: code.alignment,
            bytes: code.bytes,
            fixed: Vec::new(),
            is_gated: form.is_gated(),
            layout,
            form,
            is_shared,
            stored,
            cases,
            bodies,
            branches,
        };
        let mut mask = vec![u8::MAX; stored];
        path.fixups().into_iter().for_each(|fixup| mask[fixup].fill(0));
        let word = |bytes: &[u8]| bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
        path.fixed = path.bytes.chunks(8).map(word).zip(mask.chunks(8).map(word)).collect();
        Ok(path)
    }

    /// Every range of bytes that is written once the site has an address, in order.
    pub(crate) fn fixups(&self) -> Vec<Range<usize>> {
        if self.is_gated {
            return std::iter::once(0..self.stored).collect();
        }
        let cases = self.cases.iter().flatten().map(|field| field.span.bytes());
        self.branches.patchable(cases.chain(self.branches.to_miss.iter().map(|&end| end - 4..end)))
    }

    /// The ranges that change during the site's life, in order.
    pub(crate) fn patchable(&self) -> Vec<Range<usize>> {
        self.branches.patchable(self.cases.iter().flatten().map(|field| field.span.bytes()))
    }

    /// Whether `site`, which has no gate, is these bytes with its branches linked, its cases' fields
    /// apart. At least seven more bytes follow the site.
    #[inline(always)]
    pub(crate) fn is_linked(&self, site: &[u8], aims: Aims) -> bool {
        let mut words = site.as_chunks().0.iter().zip(&self.fixed);
        words.all(|(&live, (word, mask))| (u64::from_le_bytes(live) ^ word) & mask == 0)
            && self.branches.are_linked(site, aims)
    }

    /// Starts a stub for this site. If it has a receiver, what follows has an untagged object, and
    /// the result is where other values go if they can hit.
    pub(super) fn begin_stub(&self) -> (Emitter<'_>, Option<Label>) {
        let Self { layout, form, .. } = self;
        let mut emitter = Emitter::new(Assembler::new(), layout, form);
        let immediates = form.admits_immediates(layout).then(|| emitter.asm.label());
        if form.kind.guard() == Guard::Map && (form.is_gated() || immediates.is_some()) {
            emitter.find_object(immediates.unwrap_or(emitter.miss));
        }
        (emitter, immediates)
    }
}

/// The hit path of a site that has no gate.
fn emit_fields(emitter: &mut Emitter<'_>) {
    let Emitter { layout, form, dispatch, miss, .. } = *emitter;
    emitter.find_object(if form.admits_immediates(layout) { dispatch } else { miss });
    match (layout.inline_op(form.kind), form.inline_cases) {
        (None, _) | (_, 0) => emitter.branch(Code::Jmp_rel32_64, dispatch),
        (Some(op), 1) => {
            let again = emitter.asm.label();
            emitter.guard(None, emitter.s1);
            emitter.asm.bind(again);
            emitter.branch(Code::Jne_rel32_64, dispatch);
            emitter.steps(op, Operands::Patched, again);
        }
        (Some(_), count) => {
            emitter.select((0..count).map(|_| None));
            emitter.branch(Code::Js_rel32_64, dispatch);
            emitter.access_selected();
        }
    }
}

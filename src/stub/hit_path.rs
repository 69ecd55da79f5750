//! A site's hit path, encoded once.
//!
//! ```text
//!           one inline case:                   several:
//!           cmp  dword [obj + MAP], <map>      <select a field>
//! dispatch: jne  <miss, or a stub>             js   <miss, or a stub>
//!           mov  result, [obj + <offset>]      mov  result, [obj + s1]
//! ```
//!
//! A key that is no index jumps back to `dispatch` with ZF clear, so one jump serves both.

use std::ops::Range;

use iced_x86::Code;

use super::emitter::{Emitter, Operand};
use super::steps::Operands;
use super::{Entries, Form};
use crate::asm::{self, Assembler, Span};
use crate::model::{Layout, Record};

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
        match self.operand {
            Operand::Map => record.map.0,
            Operand::Word => record.word,
            Operand::Slot { bias, scale } => {
                (bias + scale * i64::from(record.slot)) as u64 & self.mask
            }
        }
    }
}

/// The bytes that sites are stamped from, and where their fields are.
#[derive(Debug)]
pub(crate) struct HitPath {
    pub(crate) layout: Layout,
    pub(crate) form: Form,
    pub(crate) is_shared: bool,
    pub(crate) bytes: Vec<u8>,
    pub(crate) alignment: usize,
    /// Where the write barrier starts.
    pub(crate) stored: usize,
    /// The fields of each inline case, with the map last, as it is written (rule 1).
    pub(crate) cases: Vec<Vec<CaseField>>,
    /// The jump taken when no inline case applies. It goes to the entry, or to a stub.
    pub(crate) dispatch: Span,
    pub(crate) entries: Entries,
    /// Where each other jump to the entry ends.
    miss_branches: Vec<usize>,
    /// The hit path in words, each with a mask of the bits that no fix-up changes.
    fixed: Vec<(u64, u64)>,
}

impl HitPath {
    pub(crate) fn new(layout: Layout, form: Form, is_shared: bool) -> Result<Self, asm::Error> {
        let asm = if is_shared { Assembler::with_atomic_fields() } else { Assembler::new() };
        let mut emitter = Emitter::new(asm, &layout, &form);
        if form.tests_tag {
            emitter.test_tag();
        } else {
            emitter.untag();
        }
        let dispatch = match (layout.inline_op(form.kind), form.inline_cases) {
            (None, _) | (_, 0) => emitter.asm.patchable_branch(Code::Jmp_rel32_64, emitter.miss),
            (Some(op), 1) => {
                let again = emitter.asm.label();
                emitter.guard(None, emitter.s1);
                emitter.asm.bind(again);
                let dispatch = emitter.asm.patchable_branch(Code::Jne_rel32_64, emitter.miss);
                emitter.steps(op, Operands::Patched, again);
                dispatch
            }
            (Some(_), count) => {
                emitter.select((0..count).map(|_| None));
                let dispatch = emitter.asm.patchable_branch(Code::Js_rel32_64, emitter.miss);
                emitter.access_selected();
                dispatch
            }
        };
        let Emitter { mut asm, miss, miss_branches, fields, .. } = emitter;
        let stored = asm.offset();
        asm.bytes(&form.barrier);
        // Until a site is attached, its misses go to its end.
        asm.bind(miss);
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
            dispatch: code.span(dispatch),
            entries: Entries::new(form.scratch[0])?,
            alignment: code.alignment,
            bytes: code.bytes,
            fixed: Vec::new(),
            layout,
            form,
            is_shared,
            stored,
            cases,
            miss_branches,
        };
        let mut mask = vec![u8::MAX; stored];
        path.fixups().into_iter().for_each(|fixup| mask[fixup].fill(0));
        let word = |bytes: &[u8]| bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
        path.fixed = path.bytes.chunks(8).map(word).zip(mask.chunks(8).map(word)).collect();
        Ok(path)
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
        let cases = self.cases.iter().flatten().map(|field| &field.span);
        let mut ranges: Vec<_> = cases.chain([&self.dispatch]).map(Span::bytes).collect();
        ranges.sort_by_key(|range| range.start);
        ranges
    }

    /// Whether `site` is these bytes as [`link`](Self::link) left them, its cases' fields apart. At
    /// least seven more bytes follow the site.
    #[inline(always)]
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

//! Checked patches of the fields that an assembler marked.

use std::ops::Range;

use super::Function;
use crate::case::Reason;
use crate::native::asm::{Assembled, Field, FieldType, LONGEST_INSTRUCTION, Span};
use crate::native::patch::Write;
use crate::slab::{FunctionIndex, Serial};

/// A new value for a field of a function, with its type erased.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RawPatch {
    pub(super) function: FunctionIndex,
    pub(super) serial: Serial,
    pub(super) address: usize,
    assembler: Serial,
    index: usize,
    offset: usize,
    value: u64,
}

impl RawPatch {
    pub(crate) fn new<T: FieldType>(function: &Function, field: Field<T>, value: T::Value) -> Self {
        let Field { assembler, index, offset, .. } = field;
        let (serial, address) = (function.serial, function.address());
        let value: u64 = T::widen(value);
        Self { function: function.index, serial, address, assembler, index, offset, value }
    }
}

#[derive(Debug)]
struct LiveField {
    span: Span,
    /// The whole instruction, as we last wrote it.
    expected: [u8; LONGEST_INSTRUCTION],
}

/// The patchable fields of installed code.
#[derive(Debug, Default)]
pub(super) struct LiveFields {
    assembler: Option<Serial>,
    fields: Box<[LiveField]>,
}

impl LiveFields {
    /// `placed` is `code` as it was written to memory.
    pub(super) fn new(code: &Assembled, placed: &[u8]) -> Self {
        let fields = code.fields.iter().map(|span| {
            let mut expected = [0; LONGEST_INSTRUCTION];
            expected[..span.instruction.len()].copy_from_slice(&placed[span.instruction.clone()]);
            LiveField { span: span.clone(), expected }
        });
        Self { assembler: Some(code.assembler), fields: fields.collect() }
    }

    pub(super) fn ranges(&self) -> impl Iterator<Item = Range<usize>> {
        self.fields.iter().map(|field| field.span.bytes())
    }

    /// The offset of the field that `patch` names, if it is one of these.
    pub(super) fn offset_of(&self, patch: RawPatch) -> Option<usize> {
        self.find(patch).map(|field| field.span.offset)
    }

    #[inline]
    fn find(&self, patch: RawPatch) -> Option<&LiveField> {
        let field = self.fields.get(patch.index).filter(|it| it.span.offset == patch.offset);
        field.filter(|_| Some(patch.assembler) == self.assembler)
    }

    /// Checks the value's range and the instruction's bytes. `live` is the code where it runs.
    #[inline]
    pub(super) fn check(&self, live: &[u8], patch: RawPatch) -> Result<Write<'static>, Reason> {
        let LiveField { span, expected } = self.find(patch).ok_or(Reason::Gone)?;
        let base = live.as_ptr() as usize;
        let bits: u64 = span.encode(base, patch.value).ok_or(Reason::OutOfRange)?;
        if live[span.instruction.clone()] != expected[..span.instruction.len()] {
            return Err(Reason::UnexpectedBytes);
        }
        Ok(Write::Field { address: base + span.offset, bits, width: span.width() })
    }

    /// Notes that the write which `check` gave for `patch` was done.
    #[inline]
    pub(super) fn commit(&mut self, patch: RawPatch, write: Write<'_>) {
        let LiveField { span, expected } = &mut self.fields[patch.index];
        if let Write::Field { bits, .. } = write {
            let offset: usize = span.offset - span.instruction.start;
            Span { offset, ..span.clone() }.stamp(expected, bits);
        }
    }
}

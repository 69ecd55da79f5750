//! Patches of the fields that a VM marked in its own code.

use super::core::Core;
use super::{Cache, Function, Host};
use crate::asm::{Field, FieldType};
use crate::model::{EventKind, Reason};
use crate::patch::{FieldPatch, Write};
use crate::trace::Phase;

/// Patches that are written together, with one change of protection and one synchronisation.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub(super) patches: Vec<RawPatch>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct RawPatch {
    unit: u32,
    serial: u64,
    address: usize,
    patch: FieldPatch,
}

impl RawPatch {
    #[inline]
    pub(super) fn new<T: FieldType>(function: &Function, field: Field<T>, value: T::Value) -> Self {
        let Function { unit, serial, .. } = *function;
        Self { unit, serial, address: function.address(), patch: FieldPatch::new(field, value) }
    }
}

impl Batch {
    /// An empty batch.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a patch of `field`, which is in `function`.
    pub fn set<T: FieldType>(
        &mut self,
        function: &Function,
        field: Field<T>,
        value: T::Value,
    ) -> &mut Self {
        self.patches.push(RawPatch::new(function, field, value));
        self
    }
}

impl<H: Host> Cache<H> {
    /// As [`CodeSpace::patch`](crate::CodeSpace::patch), for a field beside a function's sites.
    #[inline]
    pub fn patch<T: FieldType>(
        &self,
        function: &Function,
        field: Field<T>,
        value: T::Value,
    ) -> Result<(), Reason> {
        self.step(|core| core.patch_one(RawPatch::new(function, field, value)))
    }

    /// As [`CodeSpace::apply`](crate::CodeSpace::apply).
    pub fn apply(&self, batch: &Batch) -> Vec<Result<(), Reason>> {
        self.step(|core| core.patch_all(&batch.patches))
    }
}

impl Core {
    pub(super) fn patch_one(&mut self, raw: RawPatch) -> Result<(), Reason> {
        let outcome: Result<(), Reason> = self.timed(Phase::Patch, |core| {
            let write: Write<'_> = core.check_patch(raw)?;
            core.write(raw.unit, &[write])?;
            core.units[raw.unit].fields.commit(raw.patch, write);
            core.synchronise()
        });
        self.note_patch(raw, outcome);
        outcome
    }

    pub(super) fn patch_all(&mut self, patches: &[RawPatch]) -> Vec<Result<(), Reason>> {
        let checked: Vec<_> = patches.iter().map(|&raw| self.check_patch(raw)).collect();
        let writes: Vec<Write<'_>> = checked.iter().flatten().copied().collect();
        let done: Result<(), Reason> = self.timed(Phase::Patch, |core| {
            // Only code in our own memory has such fields.
            core.code.as_mut().ok_or(Reason::Gone)?.patcher.write(&writes)?;
            for (raw, write) in patches.iter().zip(&checked) {
                write
                    .iter()
                    .for_each(|&write| core.units[raw.unit].fields.commit(raw.patch, write));
            }
            core.synchronise()
        });
        let outcomes: Vec<_> = checked.into_iter().map(|write| write.and(done)).collect();
        patches.iter().zip(&outcomes).for_each(|(&raw, &outcome)| self.note_patch(raw, outcome));
        outcomes
    }

    #[inline]
    fn check_patch(&self, raw: RawPatch) -> Result<Write<'static>, Reason> {
        let unit = self.live_unit(raw.unit, raw.serial);
        unit.ok_or(Reason::Gone)?.fields.check(self.live_code(raw.unit), raw.patch)
    }

    #[inline]
    fn note_patch(&mut self, raw: RawPatch, outcome: Result<(), Reason>) {
        if self.log.is_some() {
            let unit = self.live_unit(raw.unit, raw.serial);
            let offset: Option<usize> = unit.and_then(|unit| unit.fields.offset_of(raw.patch));
            let address: usize = raw.address + offset.unwrap_or(0);
            self.note(None, || EventKind::Rewrite { address, failure: outcome.err() });
        }
    }
}

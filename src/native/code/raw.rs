//! Patches of the fields that a VM marked in its own code.

use smallvec::SmallVec;

use super::{Code, Function, RawPatch};
use crate::case::Reason;
use crate::native::asm::{Field, FieldType};
use crate::native::patch::Write;
use crate::trace::{EventKind, Log, Phase};

type Few<T> = SmallVec<[T; 1]>;

/// Patches that are written together, with one change of protection and one synchronisation.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub(crate) patches: Vec<RawPatch>,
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

impl Code {
    /// Gives each patch's outcome.
    #[inline]
    pub(crate) fn apply(&mut self, patches: &[RawPatch], log: &mut Log) -> Few<Result<(), Reason>> {
        let _timer = self.time(Phase::Patch);
        let checked: Few<_> = patches.iter().map(|&raw| (raw, self.check(raw))).collect();
        let passed = || checked.iter().filter_map(|&(raw, write)| Some((raw, write.ok()?)));
        let writes: Few<_> = passed().map(|(_, write)| write).collect();
        // Only code in the heap has such fields, so one write serves every function.
        let done = passed().next().map_or(Ok(()), |(first, _)| {
            self.write(first.function, &writes)?;
            passed().for_each(|(raw, it)| self.functions[raw.function].fields.commit(raw, it));
            self.synchronise()
        });
        checked.iter().for_each(|&(raw, write)| self.note_patch(raw, write.and(done), log));
        checked.iter().map(|(_, write)| write.and(done)).collect()
    }

    fn check(&self, raw: RawPatch) -> Result<Write<'static>, Reason> {
        let function = self.installed(raw.function, raw.serial).ok_or(Reason::Gone)?;
        function.fields.check(function.memory.bytes(), raw)
    }

    fn note_patch(&self, raw: RawPatch, outcome: Result<(), Reason>, log: &mut Log) {
        log.note(|| {
            let function = self.installed(raw.function, raw.serial);
            let offset = function.and_then(|it| it.fields.offset_of(raw)).unwrap_or(0);
            EventKind::Rewrite { address: raw.address + offset, failure: outcome.err() }
        });
    }
}

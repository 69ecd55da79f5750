//! The ways in from the engine to all that changes machine code.
//!
//! A miss or an invalidation reaches these only through pointers, which a cache gets with its first
//! function. So from a program that installs none, a linker leaves out the planner, the encoder, the
//! allocator, and the writers of ELF and DWARF.

use std::sync::Arc;

use super::Code;
use super::store::Operations;
use crate::case::Reason;
use crate::site::{DeadCode, Goal, Known, Location, Readers, SiteId, Updated};
use crate::trace::Log;

impl Code {
    /// Only `install` names this.
    pub(super) const OPERATIONS: Operations = Operations {
        plan: Self::plan_site,
        commit: |code, others_may_run, updated| code.commit_changes(others_may_run, updated),
        free: Self::free_dead,
    };

    /// As [`plan_site`](Self::plan_site).
    #[inline]
    pub(crate) fn plan(
        &mut self,
        at: Location,
        goal: Goal,
        known: Known<'_>,
        readers: Readers,
    ) -> Result<(), Reason> {
        (self.operations.ok_or(Reason::Gone)?.plan)(self, at, goal, known, readers)
    }

    /// As [`commit_changes`](Self::commit_changes).
    #[inline]
    pub(crate) fn commit(&mut self, others_may_run: bool, mut updated: impl FnMut(Updated)) {
        if let Some(operations) = self.operations.filter(|_| !self.changes.is_empty()) {
            (operations.commit)(self, others_may_run, &mut updated);
        }
    }

    /// As [`free_dead`](Self::free_dead).
    pub(crate) fn free(&mut self, dead: Vec<DeadCode>, log: &mut Log) -> Vec<Arc<[SiteId]>> {
        self.operations.map_or_else(Vec::new, |operations| (operations.free)(self, dead, log))
    }
}

//! Writing all that has been planned, in one batch (rules 1, 2 and 4).

use smallvec::SmallVec;

use super::Code;
use super::contents::{Contents, Rewrite};
use super::installed::Backing;
use super::placed_site::Stores;
use crate::case::Reason;
use crate::native::memory::{NEAR, extent};
use crate::site::Updated;
use crate::slab::FunctionIndex;
use crate::trace::Phase;

/// Changes that are written together: all those in the heap, or those of one function of the VM's.
struct Group<'a> {
    changes: &'a [Rewrite],
    stores: Stores,
    written: Result<(), Reason>,
}

impl Code {
    /// Writes the planned changes, and tells `updated` what has become of each site.
    pub(super) fn commit_changes(
        &mut self,
        others_may_run: bool,
        mut updated: impl FnMut(Updated),
    ) {
        let _timer = self.time(Phase::Patch);
        let mut changes = std::mem::take(&mut self.changes);
        changes.sort_by_key(|change| self.own_writer(change));
        let together = changes.chunk_by(|a, b| self.own_writer(a) == self.own_writer(b));
        let mut groups: SmallVec<[Group<'_>; 1]> =
            together.map(|changes| self.group(changes)).collect();

        // Other threads must see a new stub or body whole, before anything leads them there.
        if others_may_run && changes.iter().any(|change| self.adds_code(change)) {
            for Group { changes, stores, written } in &mut groups {
                *written = self.write(changes[0].at.function, &std::mem::take(&mut stores.hidden));
            }
            let synchronised = self.synchronise();
            groups.iter_mut().for_each(|group| group.written = group.written.and(synchronised));
        }
        for Group { changes, stores, written } in &mut groups {
            // Hidden stores are left only if no barrier was needed. They go first, in the same write.
            stores.hidden.append(&mut stores.live);
            *written = written.and_then(|()| self.write(changes[0].at.function, &stores.hidden));
        }
        let synchronised = self.synchronise();
        for group in &groups {
            group.changes.iter().for_each(|it| updated(self.settle(it, group, synchronised)));
        }
    }

    /// The site's function, if the VM writes that itself.
    fn own_writer(&self, change: &Rewrite) -> Option<FunctionIndex> {
        let backing = &self.functions[change.at.function].memory.backing;
        matches!(backing, Backing::Writer(_)).then_some(change.at.function)
    }

    fn group<'a>(&self, changes: &'a [Rewrite]) -> Group<'a> {
        let mut stores = Stores::default();
        changes.iter().for_each(|change| self.site(change.at).add_stores(&change.new, &mut stores));
        Group { changes, stores, written: Ok(()) }
    }

    /// Whether the change does more than take things out.
    fn adds_code(&self, Rewrite { at, new, .. }: &Rewrite) -> bool {
        let site = self.site(*at);
        new.stub.is_some() && new.stub != site.contents.stub
            || new.inline != site.contents.inline && !site.is_empty(&new.inline)
    }

    /// Records what the site's code now holds.
    fn settle(
        &mut self,
        change: &Rewrite,
        group: &Group<'_>,
        synchronised: Result<(), Reason>,
    ) -> Updated {
        let (&Rewrite { at, new, is_needed }, site) = (change, self.site(change.at));
        let (old, is_written) = (*site.contents, group.written.is_ok());
        // A batch that fails changes nothing, unless the VM's writer took it in several parts.
        let was_in_parts = || extent(&group.stores.hidden).is_some_and(|all| all.len() >= NEAR);
        let may_be_half_written =
            !is_written && self.own_writer(change).is_some() && was_in_parts();
        let is_in_doubt =
            if is_written { synchronised.is_err() } else { is_needed || may_be_half_written };
        let is_emptying =
            site.is_empty(&new.inline) && (new.inline != old.inline || old.is_in_doubt);
        let has_emptied = is_written && is_emptying;
        let (kept, unused) = if is_written { (new, old.stub) } else { (old, new.stub) };
        let unused_stub = unused.filter(|&stub| Some(stub) != kept.stub && !may_be_half_written);
        self.own_stubs -= usize::from(unused_stub.is_some());
        self.set_contents(at, Contents { is_in_doubt, ..kept });
        let failure = group.written.and(synchronised).err();
        Updated { site: self.id(at), failure, is_in_doubt, has_emptied, unused_stub }
    }
}

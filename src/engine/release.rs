//! Letting go of the VM's words. For each time that the host hears that one is held, it hears once that it
//! is released.

use super::Engine;
use super::grace::Garbage;
use crate::case::{Layout, Op, Record, Reference};
use crate::site::{Site, SiteId};
use crate::slab::Scope;

/// The host does not hear that an invalidation point's case is held.
#[inline(always)]
pub(crate) fn each_counted(record: &Record, layout: &Layout, each: impl FnMut(Reference)) {
    if record.op != Op::Continue {
        record.each_reference(layout, each);
    }
}

impl Engine {
    /// Lets go the words of a case that is dropped, or that its site knew already.
    pub(super) fn release(&mut self, record: &Record) {
        each_counted(record, &self.layout, |it| self.dropped.push(it));
    }

    /// Removes sites whose names the host has heard of, and that no thread is running.
    pub(super) fn release_and_remove(&mut self, sites: &[SiteId]) {
        let named = sites.iter().map(|&it| self.sites.site(it)).filter(Site::holds_name);
        self.released.extend(named.map(|it| Reference::Name(it.name)));
        self.remove_sites(sites);
    }

    /// What has been dropped is released at once or, in shared mode, after a grace period.
    pub(super) fn let_go(&mut self) {
        if !self.grace.is_shared {
            self.released.append(&mut self.dropped);
        } else if !self.dropped.is_empty() {
            self.grace.retire(Garbage::References(Box::new(std::mem::take(&mut self.dropped))));
        }
    }

    /// Gives `each` all that has yet to be released.
    pub(crate) fn each_held(&mut self, mut each: impl FnMut(Reference)) {
        let cases = &self.sites.cases;
        cases.all().for_each(|case| each_counted(&cases[case].record, &self.layout, &mut each));
        let named = self.sites.all(Scope::All).filter(Site::holds_name);
        named.for_each(|it| each(Reference::Name(it.name)));
        self.grace.words().for_each(|words| words.iter().copied().for_each(&mut each));
    }
}

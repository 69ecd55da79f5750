//! A host for looking at the processor as a site leaves it.
//!
//! The three VMs do work of their own first, which changes the flags and the vector registers.

use icpatch::{Access, Action, Cache, Call, Case, Host, Layout, Lookup, MapWord, Options};
use icpatch::{SavedRegisters, Tag};

type Inspect = dyn Fn(&SavedRegisters) -> u64;

pub struct Probe {
    action: Action,
    inspect: Box<Inspect>,
}

impl Probe {
    /// A cache for untagged objects with 32-bit maps, whose every case is `action`. A slow access or
    /// an accessor gives what `inspect` does.
    pub fn open(action: Action, inspect: impl Fn(&SavedRegisters) -> u64 + 'static) -> Cache<Self> {
        assert!(matches!(action, Action::Uncacheable(_) | Action::Accessor(_)));
        let layout = Layout::new(Tag::none(), MapWord::bits32(0, 0));
        Cache::new(layout, Self { action, inspect: Box::new(inspect) }, Options::new()).unwrap()
    }
}

// SAFETY: its one case reads nothing from an object, and leads back to the host.
unsafe impl Host for Probe {
    fn lookup(&self, _: &Lookup) -> Case {
        Case::new(self.action)
    }

    fn perform(&self, _: &Cache<Self>, access: &Access<'_>) -> u64 {
        (self.inspect)(access.registers().expect("the access came from generated code"))
    }

    fn call(&self, _: &Cache<Self>, call: &Call<'_>) -> u64 {
        (self.inspect)(call.registers().expect("the call came from generated code"))
    }
}

//! What a cache tells its listeners.

use std::sync::Arc;

use crate::case::{Action, Kind, Map, Reason, Validity};
use crate::os::Strategy;
use crate::site::{Position, SiteId, State};

/// One thing that happened. Events are built only when a sink listens.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// Nanoseconds since the cache was made.
    pub time_ns: u64,
    /// The kernel's id of the thread that caused it.
    pub thread: u32,
    /// The site that it concerns, if it concerns one.
    pub site: Option<SiteInfo>,
    /// What happened.
    pub kind: EventKind,
    /// With an attempt, how the host [describes](crate::Host::describe_map) the receiver's map.
    pub map_text: Option<Arc<str>>,
}

/// A site, as logs describe it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SiteInfo {
    /// Its id.
    pub id: SiteId,
    /// What it does.
    pub kind: Kind,
    /// The property, in the VM's words. At a keyed site, the latest key that missed.
    pub name: Arc<str>,
    /// The function that it is in.
    pub function: Arc<str>,
    /// The source file of that function; empty if the VM gave none.
    pub file: Arc<str>,
    /// Its place in that file.
    pub position: Position,
    /// The address of its code, or of its cell.
    pub address: usize,
    /// Whether it is a cell, and not machine code.
    pub is_cell: bool,
    /// How many of its next misses go to its [fallback](crate::Sites::set_fallback), and are not logged.
    pub to_fallback: u32,
}

/// What happened.
///
/// Each miss gives exactly one `Patch` or one `Miss`, or a `Rewrite` if all it did was to build a
/// stub again. A `StateChange` follows whichever event changed the site's state.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventKind {
    /// A site tried to learn a case.
    Patch(Attempt),
    /// A site missed, and did not try to learn.
    #[non_exhaustive]
    Miss {
        /// The site's state before the miss.
        from: State,
        /// Its state after.
        to: State,
        /// The receiver's map if it has one, or the first word of a site that takes words.
        map: Option<Map>,
        /// The case that the site already had for this access, if it had one.
        action: Option<Action>,
        /// Why it did not try.
        reason: Reason,
    },
    /// A site changed state.
    #[non_exhaustive]
    StateChange {
        /// The old state.
        from: State,
        /// The new state.
        to: State,
    },
    /// Cases were dropped from a site or, with no site, from the megamorphic table.
    #[non_exhaustive]
    Invalidation {
        /// What the VM invalidated.
        cause: Cause,
        /// How many cases were dropped.
        dropped: usize,
        /// Why the code could not be changed, if it could not.
        failure: Option<Reason>,
    },
    /// Code was written, and nothing learnt: a raw patch, a collector's move, a call's new target,
    /// a stub built again after an invalidation, a collection or a table's growth, or a change that had
    /// waited for every thread to pass a safepoint.
    #[non_exhaustive]
    Rewrite {
        /// The address of the field, or of the site.
        address: usize,
        /// Why it failed, if it did.
        failure: Option<Reason>,
    },
    /// A site's count of [slow hits](crate::Options::count_slow_hits).
    #[non_exhaustive]
    Count {
        /// How many it has had so far.
        slow_hits: u64,
    },
    /// A memory strategy was passed over.
    #[non_exhaustive]
    Fallback {
        /// The strategy that cannot work here.
        from: Strategy,
        /// The one that is tried next.
        to: Strategy,
        /// Why.
        reason: Arc<str>,
    },
    /// A function, or a cell, was given an address. It comes before any event of its sites.
    #[non_exhaustive]
    Code {
        /// The function's name.
        function: Arc<str>,
        /// Its source file; empty if the VM gave none.
        file: Arc<str>,
        /// Its place in that file.
        position: Position,
        /// Its first byte.
        address: usize,
        /// Its size in bytes.
        size: usize,
    },
    /// A registered thread has passed no [safepoint](crate::Thread::safepoint) for a long while. Until
    /// it does, or steps out, nothing that the cache has dropped is freed.
    #[non_exhaustive]
    Stall {
        /// That thread, as in [`Event::thread`].
        idle_thread: u32,
        /// How many things wait to be freed.
        waiting: usize,
    },
    /// The VM [gave the text](crate::Cache::log_script) of a source file.
    #[non_exhaustive]
    Script {
        /// The file's name.
        file: Arc<str>,
        /// All that is in it.
        text: Arc<str>,
    },
}

/// One attempt to teach a site a case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attempt {
    /// The site's state before.
    pub from: State,
    /// Its state after.
    pub to: State,
    /// The receiver's map if it has one, or the first word of a site that takes words.
    pub map: Option<Map>,
    /// What the lookup found, unless the receiver has no map.
    pub action: Option<Action>,
    /// What became of the inline patch.
    pub outcome: Outcome,
    /// Whether the case now hits, be it inline, in a stub, in a cell or in the megamorphic table.
    pub cached: bool,
    /// Whether the site already had a case for this map, or for a map that this one replaces.
    pub recomputed: bool,
    /// Whether the case is an accessor that the site calls directly, and not through the host.
    pub direct: bool,
}

/// What became of an inline patch. Every outcome leaves a site that gives right answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Outcome {
    /// `inline patch x`: the site hits without leaving its own bytes.
    Patched,
    /// `no inline patch x (patching failed)`: the case suits the site, but was not written.
    Failed(Reason),
    /// `no inline patch x (not inobject)`: an own field in out-of-line storage.
    NotInObject(Reason),
    /// `no inline patch x (not inlinable)`: anything else.
    NotInlinable(Reason),
}

impl Outcome {
    /// Why there was no inline patch. If the case could not be cached at all, why that was.
    pub const fn reason(self) -> Option<Reason> {
        match self {
            Self::Patched => None,
            Self::Failed(why) | Self::NotInObject(why) | Self::NotInlinable(why) => Some(why),
        }
    }
}

/// What the VM invalidated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cause {
    /// One site.
    Site,
    /// Every case for a map, or with a transition to it.
    Map(Map),
    /// Every case that rests on a validity word.
    Validity(Validity),
    /// Everything.
    All,
    /// A collector cleared something that the cases held.
    Collection,
    /// Every call of this address, whose function was freed.
    Target(usize),
}

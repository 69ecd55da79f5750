//! What a VM's lookup tells a cache.

use super::{SecondGuard, named};

/// A hidden class: the value of an object's map word. A 32-bit map is zero-extended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[repr(transparent)]
pub struct Map(pub u64);

/// An interned property name: equal words are the same name. At a keyed site it is the key's word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[repr(transparent)]
pub struct Name(pub u64);

/// Where a field lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Slot {
    /// This many bytes from the start of the untagged object: a multiple of 8, or of 4 if fields are
    /// [compressed](super::Layout::compressed).
    InObject(i64),
    /// At this index of the layout's [out-of-line storage](super::Layout::out_of_line).
    OutOfLine(u32),
    /// A [32-bit field](super::Layout::narrow), such as a length, this many bytes from the start of the
    /// untagged object: a multiple of 4.
    Narrow(i64),
}

/// What an access asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Key {
    /// A named property. At a keyed site, this is any key that is not an index.
    Name(Name),
    /// An element. One case serves every index.
    Index,
}

/// A *validity word*: a word of the VM's choosing that stands for a fact which cases rest on, such as
/// "this prototype is unchanged".
///
/// A hit never reads it. When the fact ends, the VM invalidates the word, and may use it again
/// straight away for the new state of things. A collector does not visit it, so it should not be
/// an address that moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Validity(pub u64);

/// What a call site calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    pub(crate) address: usize,
    pub(crate) callee: u64,
}

impl Target {
    /// The code at `address`, at any distance.
    pub const fn new(address: usize) -> Self {
        Self { address, callee: 0 }
    }

    /// A word for the site's [callee register](crate::Form::callee), such as the method's object.
    /// A collector sees it as a [`Reference::Constant`], unless it is 0.
    #[must_use]
    pub const fn with_callee(mut self, word: u64) -> Self {
        self.callee = word;
        self
    }

    /// The address of the code.
    pub const fn address(self) -> usize {
        self.address
    }

    /// The callee's word, or 0.
    pub const fn callee(self) -> u64 {
        self.callee
    }
}

named! {
    /// How to do an access for one map.
    pub enum Action {
        /// Load or store the receiver's own field.
        Field(Slot) = "field",
        /// Load a field of another object, usually a prototype.
        Inherited {
            /// That object, tagged as a receiver is.
            holder: u64,
            /// The field in it.
            slot: Slot,
        } = "inherited",
        /// Load this value: a method.
        Constant(u64) = "constant",
        /// The property does not exist: load this value.
        Absent(u64) = "absent",
        /// Hand this word to [`Host::call`](crate::Host::call): a getter at a load, a setter at a
        /// store.
        Accessor(u64) = "accessor",
        /// Add a property: store the field, then give the receiver a new map. If the field is the one after
        /// the last of a [growable array](super::Storage::capacity), add one to its length in between.
        Transition {
            /// The new field.
            slot: Slot,
            /// The receiver's map afterwards.
            map: Map,
        } = "transition",
        /// Load or store one of the layout's [dense elements](super::Layout::elements).
        Element = "element",
        /// Not to be cached, for the VM's own reason.
        Uncacheable(&'static str) = "uncacheable",
        /// Store an element as `Element` does or, if the index is the length and is under the
        /// [capacity](super::Storage::capacity), store it and add one to the length.
        Append = "append",
        /// Call this, at a [call site](super::Kind::is_call).
        Call(Target) = "call",
        /// Go on: the case of an armed [invalidation point](super::Kind::InvalidationPoint).
        Continue = "continue",
    }
}

/// An [`Action`], with the facts that it rests on. It must be right for *every* object that has
/// the receiver's map, and that passes any [second guard](Self::guarded_by), until that map or one of
/// its validity words is invalidated.
///
/// ```
/// use icpatch::{Action, Case, Slot, Validity};
///
/// let own = Case::field(Slot::InObject(16));
/// let method = Case::new(Action::Constant(0x7000)).valid_while(Validity(1));
/// assert_ne!(own.action(), method.action());
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Case {
    pub(crate) action: Action,
    pub(crate) validity: Vec<Validity>,
    pub(crate) replaces: Option<Map>,
    pub(crate) tag: u8,
    pub(crate) target: Option<usize>,
    pub(crate) second_guard: Option<SecondGuard>,
    /// Whether it is known not to depend on its site.
    pub(crate) is_for_any_site: bool,
}

impl Case {
    /// A case that rests on the receiver's map alone.
    pub const fn new(action: Action) -> Self {
        let (replaces, target, second_guard, is_for_any_site) = (None, None, None, false);
        Self {
            action,
            validity: Vec::new(),
            replaces,
            tag: 0,
            target,
            second_guard,
            is_for_any_site,
        }
    }

    /// Short for `Case::new(Action::Field(slot))`.
    pub const fn field(slot: Slot) -> Self {
        Self::new(Action::Field(slot))
    }

    /// Short for `Case::new(Action::Uncacheable(reason))`.
    pub const fn uncacheable(reason: &'static str) -> Self {
        Self::new(Action::Uncacheable(reason))
    }

    /// Drops the case when `word` is invalidated. A case may rest on any number of such words.
    pub fn valid_while(mut self, word: Validity) -> Self {
        self.validity.push(word);
        self
    }

    /// Has the case hit only while `guard` holds too. Otherwise the site misses, and the case that
    /// the host then gives takes this one's place. A case has one such guard: the last that it is given.
    pub const fn guarded_by(mut self, guard: SecondGuard) -> Self {
        self.second_guard = Some(guard);
        self
    }

    /// Has the case end by calling the code at `address`, which is a [`Target`] like any other.
    ///
    /// | With | At | That code finds |
    /// |---|---|---|
    /// | [`Field`](Action::Field), [`Inherited`](Action::Inherited) | a call site | what the field holds, which can be any value, as its [callee](crate::Form::callee) |
    /// | [`Accessor`](Action::Accessor) | a site that [calls accessors](crate::Form::calls_accessors) | the accessor's word |
    ///
    /// At a miss, at any other form, and at a cell, an accessor still goes to [`Host::call`](crate::Host::call).
    pub const fn calling(mut self, address: usize) -> Self {
        self.target = Some(address);
        self
    }

    /// Says that the receiver's map supersedes `old`. This case takes the place of the site's case
    /// for `old`, and does not count against the limit.
    pub fn replacing(mut self, old: Map) -> Self {
        self.replaces = Some(old);
        self
    }

    /// Keeps a byte of the VM's with the case, such as a method's arity. A cell's
    /// [`Answer`](crate::Answer) gives it back, and so does feedback. The default is 0, with which a
    /// field is found fastest at a site that has several.
    pub const fn with_tag(mut self, tag: u8) -> Self {
        self.tag = tag;
        self
    }

    /// Says that the case does not depend on its site, so that megamorphic sites may share it.
    ///
    /// A cache knows that already of a lookup that has not [asked for its site](crate::Lookup::site).
    /// It cannot know it of a case that is [offered](crate::Cache::offer).
    pub const fn for_any_site(mut self) -> Self {
        self.is_for_any_site = true;
        self
    }

    /// What the case does.
    pub const fn action(&self) -> Action {
        self.action
    }
}

/// A word that a cache holds, and that may point into the VM's heap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reference {
    /// A receiver's map, or the target of a transition.
    Map(Map),
    /// The name of a site, or the key of a case.
    Name(Name),
    /// The holder of an inherited field.
    Holder(u64),
    /// The word of a constant, of an absent property, or of an accessor; or a callee's.
    Constant(u64),
    /// One of the words that a site such as a [`WordCall`](super::Kind::WordCall) was given.
    Word(u64),
    /// The address of a call's [`Target`].
    Target(usize),
}

impl Reference {
    /// The word itself.
    pub const fn word(self) -> u64 {
        match self {
            Self::Map(Map(word)) | Self::Name(Name(word)) => word,
            Self::Holder(word) | Self::Constant(word) | Self::Word(word) => word,
            Self::Target(address) => address as u64,
        }
    }

    /// The same thing, moved.
    pub(crate) const fn at(self, word: u64) -> Self {
        match self {
            Self::Map(_) => Self::Map(Map(word)),
            Self::Name(_) => Self::Name(Name(word)),
            Self::Holder(_) => Self::Holder(word),
            Self::Constant(_) => Self::Constant(word),
            Self::Word(_) => Self::Word(word),
            Self::Target(_) => Self::Target(word as usize),
        }
    }
}

impl Action {
    /// The field that it reads or writes, if any.
    pub const fn slot(self) -> Option<Slot> {
        match self {
            Self::Field(slot) | Self::Inherited { slot, .. } | Self::Transition { slot, .. } => {
                Some(slot)
            }
            _ => None,
        }
    }
}

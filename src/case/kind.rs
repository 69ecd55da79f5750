//! The kinds of site: what each does, and what its cases are chosen by.

use super::named;

/// Each row is a kind, its name in logs, and its [`Guard`].
macro_rules! kinds {
    ($($(#[$doc:meta])* $kind:ident = $name:literal, $guard:ident;)*) => {
        named! {
            /// What a site does.
            pub enum Kind { $($(#[$doc])* $kind = $name,)* }
        }

        impl Kind {
            /// In the order of their numbers.
            pub(crate) const ALL: &[Self] = &[$(Self::$kind,)*];

            #[inline]
            pub(crate) const fn guard(self) -> Guard {
                match self { $(Self::$kind => Guard::$guard,)* }
            }
        }
    };
}

kinds! {
    /// `o.x`
    Load = "LoadIC", Map;
    /// `o.x = v`
    Store = "StoreIC", Map;
    /// `o[k]`
    KeyedLoad = "KeyedLoadIC", Map;
    /// `o[k] = v`
    KeyedStore = "KeyedStoreIC", Map;
    /// `&o.x`, to be read: a load that gives the slot's address, for values wider than a word.
    Address = "LoadIC", Map;
    /// `&o[k]`
    KeyedAddress = "KeyedLoadIC", Map;
    /// `o.f(...)`
    Call = "CallIC", Map;
    /// A value, chosen by one word of the VM's.
    WordLoad = "WordLoadIC", Word;
    /// A call, chosen by one word of the VM's, such as a closure's code.
    WordCall = "WordCallIC", Word;
    /// A value, chosen by two words.
    PairLoad = "WordLoadIC", Pair;
    /// A call, chosen by two words, such as the types of an operator's operands.
    PairCall = "WordCallIC", Pair;
    /// `x`: a value with no receiver.
    Global = "LoadGlobalIC", None;
    /// `&x`
    GlobalAddress = "LoadGlobalIC", None;
    /// `f(...)` or `super.f(...)`: a call whose target depends on no receiver.
    GlobalCall = "CallGlobalIC", None;
    /// It does nothing while it is [armed](crate::Cache::arm), and otherwise leaves by the VM's
    /// exit.
    InvalidationPoint = "InvalidationPoint", None;
    /// `&o.x`, to be written: it takes a store's cases, and gives the slot's address.
    WriteAddress = "StoreIC", Map;
    /// `&o[k]`, to be written.
    KeyedWriteAddress = "KeyedStoreIC", Map;
    /// `&x`, to be written.
    GlobalWriteAddress = "StoreGlobalIC", None;
}

/// What a site's cases are chosen by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Guard {
    /// The receiver's map.
    Map,
    /// A word, which then stands wherever a map would.
    Word,
    Pair,
    /// Nothing, so the site has at most one case.
    None,
}

impl Kind {
    /// Some functions have a copy for each common kind, chosen by its number. This number chooses the copy
    /// that serves all other kinds.
    pub(crate) const ANY: usize = Self::ALL.len();

    /// Whether the site is given a value, and stores it.
    pub const fn is_store(self) -> bool {
        matches!(self, Self::Store | Self::KeyedStore)
    }

    /// Whether the site is a store, or gives an address that is to be written.
    pub const fn writes(self) -> bool {
        use Kind::*;
        self.is_store() || matches!(self, WriteAddress | KeyedWriteAddress | GlobalWriteAddress)
    }

    /// Whether the property's key arrives at run time.
    pub const fn is_keyed(self) -> bool {
        matches!(
            self,
            Self::KeyedLoad | Self::KeyedStore | Self::KeyedAddress | Self::KeyedWriteAddress
        )
    }

    /// Whether the site gives a slot's address instead of its value.
    pub const fn is_address(self) -> bool {
        matches!(self, Self::Address | Self::KeyedAddress | Self::GlobalAddress)
            || self.writes() && !self.is_store()
    }

    /// Whether the site calls a [`Target`](crate::Target).
    pub const fn is_call(self) -> bool {
        matches!(self, Self::Call | Self::WordCall | Self::PairCall | Self::GlobalCall)
    }

    /// Whether the site gives a value or an address.
    pub(crate) const fn has_result(self) -> bool {
        !self.is_store() && !self.is_call() && !matches!(self, Self::InvalidationPoint)
    }

    /// Whether the site is a load, a store or an address of a receiver's property.
    #[inline]
    pub(crate) const fn is_access(self) -> bool {
        matches!(self.guard(), Guard::Map) && !self.is_call()
    }
}

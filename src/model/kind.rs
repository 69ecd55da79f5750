//! The kinds of site: what each does, and what its cases are chosen by.

/// What a site does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// `o.x`
    Load,
    /// `o.x = v`
    Store,
    /// `o[k]`
    KeyedLoad,
    /// `o[k] = v`
    KeyedStore,
    /// `&o.x`: a load that gives the slot's address, for values wider than a word.
    Address,
    /// `&o[k]`
    KeyedAddress,
    /// `o.f(...)`
    Call,
    /// A value, chosen by one word of the VM's.
    WordLoad,
    /// A call, chosen by one word of the VM's, such as a closure's code.
    WordCall,
    /// A value, chosen by two words.
    PairLoad,
    /// A call, chosen by two words, such as the types of an operator's operands.
    PairCall,
    /// `x`: a value with no receiver.
    Global,
    /// `&x`
    GlobalAddress,
    /// `f(...)` or `super.f(...)`: a call whose target depends on no receiver.
    GlobalCall,
    /// It does nothing while it is [armed](crate::Cache::arm), and otherwise leaves by the VM's
    /// exit.
    InvalidationPoint,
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
    /// In the order of their numbers.
    pub(crate) const ALL: [Self; 15] = {
        use Kind::*;
        [
            Load,
            Store,
            KeyedLoad,
            KeyedStore,
            Address,
            KeyedAddress,
            Call,
            WordLoad,
            WordCall,
            PairLoad,
            PairCall,
            Global,
            GlobalAddress,
            GlobalCall,
            InvalidationPoint,
        ]
    };

    /// Whether the site writes a value.
    pub const fn is_store(self) -> bool {
        matches!(self, Self::Store | Self::KeyedStore)
    }

    /// Whether the property's key arrives at run time.
    pub const fn is_keyed(self) -> bool {
        matches!(self, Self::KeyedLoad | Self::KeyedStore | Self::KeyedAddress)
    }

    /// Whether the site gives a slot's address instead of its value.
    pub const fn is_address(self) -> bool {
        matches!(self, Self::Address | Self::KeyedAddress | Self::GlobalAddress)
    }

    /// Whether the site calls a [`Target`](crate::Target).
    pub const fn is_call(self) -> bool {
        matches!(self, Self::Call | Self::WordCall | Self::PairCall | Self::GlobalCall)
    }

    /// Whether the site gives a value or an address.
    #[inline]
    pub(crate) const fn has_result(self) -> bool {
        !self.is_store() && !self.is_call() && !matches!(self, Self::InvalidationPoint)
    }

    /// Whether the site is a load, a store or an address of a receiver's property.
    #[inline]
    pub(crate) const fn is_access(self) -> bool {
        matches!(self.guard(), Guard::Map) && !self.is_call()
    }

    #[inline]
    pub(crate) const fn guard(self) -> Guard {
        match self {
            Self::Load | Self::Store | Self::Address | Self::Call => Guard::Map,
            Self::KeyedLoad | Self::KeyedStore | Self::KeyedAddress => Guard::Map,
            Self::WordLoad | Self::WordCall => Guard::Word,
            Self::PairLoad | Self::PairCall => Guard::Pair,
            Self::Global | Self::GlobalAddress | Self::GlobalCall => Guard::None,
            Self::InvalidationPoint => Guard::None,
        }
    }

    /// The name in logs, such as `LoadIC`.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Load | Self::Address => "LoadIC",
            Self::Store => "StoreIC",
            Self::KeyedLoad | Self::KeyedAddress => "KeyedLoadIC",
            Self::KeyedStore => "KeyedStoreIC",
            Self::Call => "CallIC",
            Self::WordLoad | Self::PairLoad => "WordLoadIC",
            Self::WordCall | Self::PairCall => "WordCallIC",
            Self::Global | Self::GlobalAddress => "LoadGlobalIC",
            Self::GlobalCall => "CallGlobalIC",
            Self::InvalidationPoint => "InvalidationPoint",
        }
    }
}

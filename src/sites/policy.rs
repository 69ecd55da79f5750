//! The settings of when sites learn, wait and give up.

/// When sites learn, go megamorphic, wait and give up.
///
/// A **strike** is an attempt that cached nothing, or the loss of a case to an invalidation of its
/// map or validity cell. Unless the site may [give up](Self::give_up_after), so is a case that is
/// replaced, and a collection that takes a case or a stub. Clearing a site forgets its strikes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    pub(super) warm_up: u16,
    pub(super) max_cases: u8,
    pub(super) back_off_after: u8,
    pub(super) give_up_after: Option<u8>,
    pub(crate) table_bits: u8,
}

impl Default for Policy {
    fn default() -> Self {
        Self::new()
    }
}

impl Policy {
    /// The defaults, which each setting states.
    pub const fn new() -> Self {
        Self { warm_up: 1, max_cases: 4, back_off_after: 4, give_up_after: None, table_bits: 17 }
    }

    /// How many misses pass before the first attempt. The default, 1, spares code that runs once.
    #[must_use]
    pub const fn warm_up(mut self, misses: u16) -> Self {
        self.warm_up = misses;
        self
    }

    /// How many cases a site holds before it goes megamorphic: 4 by default, and at least 1.
    #[must_use]
    pub const fn max_cases(mut self, cases: u8) -> Self {
        self.max_cases = cases;
        self
    }

    /// How many strikes are free: 4 by default. After each further one a site lets misses pass
    /// before it tries again: 2, then 4, and so on, up to about as many as the attempt costs. That
    /// is 32 for a cell or with exclusive `dual` memory, 160 in shared mode, and 640 with `protect`
    /// or in attached code.
    ///
    /// - An invalidation costs at most 80 of them, unless the same map or cell is invalidated again
    ///   meanwhile.
    /// - After an attempt that cached nothing, most other maps do not wait.
    /// - The megamorphic table has strikes too. Once it has lost 64 cases for each that is free, and
    ///   one more, it learns at one miss in 32. Likewise for holding 512, and each further 512 doubles
    ///   that, up to one miss in 128. A site waits 8 times as long if it has a fallback, and a sixteenth
    ///   as long if its misses save vector registers.
    ///
    /// With `u8::MAX`, every strike is free.
    #[must_use]
    pub const fn back_off_after(mut self, strikes: u8) -> Self {
        self.back_off_after = strikes;
        self
    }

    /// How many strikes make a site [generic](crate::State::Generic): by default `None`, for never.
    ///
    /// A limit suits only a short program, since strikes are never forgotten. With one, every map
    /// waits after a strike, and waits grow to 4,096 misses.
    #[must_use]
    pub const fn give_up_after(mut self, strikes: Option<u8>) -> Self {
        self.give_up_after = strikes;
        self
    }

    /// Each of the megamorphic table's two levels has up to `1 << bits` entries: from 1 to 24 bits,
    /// and 17 by default. Each kind of site gets a table for cells and one for code, and two more
    /// for cases that depend on their site, as it first needs them. A table starts at an eighth of its
    /// full size, and doubles as it fills. By default a new one takes 0.9 MiB, and one that inline cells
    /// use takes up to 1.5 MiB more.
    ///
    /// At its full size it starts to lose entries when it is about half full. An entry that is lost
    /// only misses again.
    #[must_use]
    pub const fn table_bits(mut self, bits: u8) -> Self {
        self.table_bits = bits;
        self
    }

    pub(crate) fn check(&self) -> Result<(), &'static str> {
        match (self.max_cases, self.table_bits) {
            (0, _) => Err("a site must hold at least one case"),
            (_, 0 | 25..) => Err("the megamorphic table has 1 to 24 bits"),
            _ => Ok(()),
        }
    }
}

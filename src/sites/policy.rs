//! The settings of when sites learn, wait and give up.

/// When sites learn, go megamorphic, wait and give up.
///
/// A **strike** is an attempt that cached nothing, or the loss of a case to an invalidation of its
/// map or validity cell. Clearing a site forgets its strikes.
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
        Self { warm_up: 1, max_cases: 4, back_off_after: 4, give_up_after: None, table_bits: 14 }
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
    /// before it tries again: 2, then 4, and so on, up to about as many as the attempt costs.
    ///
    /// - An invalidation costs a site at most 80 misses before it learns again. Only if the same map
    ///   or cell is invalidated again meanwhile, and patches are dear, does it wait longer.
    /// - After an attempt that cached nothing, most other maps do not wait.
    /// - A site that never gives up waits in the same way when collections keep taking its cases or
    ///   its stub, or when its cases keep replacing each other.
    #[must_use]
    pub const fn back_off_after(mut self, strikes: u8) -> Self {
        self.back_off_after = strikes;
        self
    }

    /// How many strikes make a site [generic](crate::State::Generic): by default `None`, for never.
    #[must_use]
    pub const fn give_up_after(mut self, strikes: Option<u8>) -> Self {
        self.give_up_after = strikes;
        self
    }

    /// Each of the megamorphic table's two levels has `1 << bits` entries: from 1 to 24 bits, and
    /// 14 by default. Loads and stores each get a table, when their first site needs it.
    ///
    /// It starts to lose entries when it is about half full. An entry that is lost only misses
    /// again.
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

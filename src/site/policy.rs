//! The settings of when sites learn and wait.

/// When sites learn, go megamorphic and wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Policy {
    pub(crate) warm_up: u16,
    pub(crate) max_cases: u8,
    pub(crate) back_off_after: u8,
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
        Self { warm_up: 1, max_cases: 4, back_off_after: 4, table_bits: 17 }
    }

    /// How many misses pass before the first attempt. The default, 1, spares code that runs once.
    pub const fn warm_up(mut self, misses: u16) -> Self {
        self.warm_up = misses;
        self
    }

    /// How many cases a site holds before it goes megamorphic: 4 by default, and at least 1.
    pub const fn max_cases(mut self, cases: u8) -> Self {
        self.max_cases = cases;
        self
    }

    /// How many *setbacks* a site takes before it starts to wait: 4 by default. A setback is the loss of
    /// a case, or an attempt that cached nothing. Clearing a site forgets them.
    ///
    /// After each further one, the site tries to learn at only one miss in 2, then 4, and so on, until it
    /// succeeds. The gap stops growing at about as many misses as the setback has cost:
    ///
    /// | The last setback was | Misses for each attempt, on average |
    /// |---|---|
    /// | an attempt that cached nothing, or a cell's case giving way to one with a second guard | 64 |
    /// | the loss of a case in a cell or the megamorphic table | 1; in shared mode 32 |
    /// | the loss of any other case, in exclusive mode with `dual` | 32, or 128 once the site has needed a stub |
    /// | the same, in shared mode | 256 |
    /// | the same, with `protect` or your own `Writer` | 2,048 |
    /// | any of those, at a site with a fallback, whose misses cost less | eight times as many |
    ///
    /// For each free setback, megamorphic sites also learn 64 cases at first sight. A later case has to
    /// be seen twice by one site. A site with a fallback has 4,096 misses in which to show its maps; after
    /// that, each new map is a setback.
    ///
    /// With `u8::MAX` no site waits, and every case is learnt at first sight.
    pub const fn back_off_after(mut self, setbacks: u8) -> Self {
        self.back_off_after = setbacks;
        self
    }

    /// Each of the megamorphic table's two levels has up to `1 << bits` entries: from 1 to 24 bits,
    /// and 17 by default. Each kind of site gets a table for cells and one for code, and two more
    /// for cases that depend on their site, as it first needs them. A table starts at a 64th of its
    /// full size, and doubles as it fills. By default a new one takes up to 112 KiB.
    ///
    /// At its full size it starts to lose entries when it is about half full. An entry that is lost
    /// only misses again.
    pub const fn table_bits(mut self, bits: u8) -> Self {
        self.table_bits = bits;
        self
    }

    /// How many cases the tables learn at first sight.
    pub(crate) fn free_sightings(&self) -> u32 {
        if self.back_off_after == u8::MAX { u32::MAX } else { 64 * u32::from(self.back_off_after) }
    }

    pub(crate) fn check(&self) -> Result<(), &'static str> {
        match (self.max_cases, self.table_bits) {
            (0, _) => Err("a site must hold at least one case"),
            (_, 0 | 25..) => Err("the megamorphic table has 1 to 24 bits"),
            _ => Ok(()),
        }
    }
}

//! When a site learns, and when it waits. This knows nothing of code, and has no clock.
//!
//! A *setback* is the loss of a case, or an attempt that cached nothing. The first few are free. After
//! each further one the site *waits*: it tries to learn at only one miss in 2, then 4, and so on, up to
//! its [price](Prices). An attempt that succeeds ends the wait, and the next setback takes the doubling
//! up where it left off.
//!
//! A hit is never counted, so a site cannot tell a rare invalidation from a frequent one. It need not.
//! After each setback it waits for about as long as that setback cost, which spares a site that keeps
//! failing most of that cost, and which a healthy site hardly notices.

#![forbid(unsafe_code)]

use super::Policy;

#[derive(Clone, Copy)]
pub(crate) enum Setback {
    /// A case has gone, or has given way to another for the same map.
    Loss,
    /// An attempt has cached nothing.
    Failure,
}

/// The longest wait after each sort of setback is `1 << price` misses. Any prices will do for a site that
/// has had no setback.
#[derive(Clone, Copy, Default)]
pub(crate) struct Prices {
    pub(crate) loss: u8,
    pub(crate) failure: u8,
}

#[derive(Clone, Copy, Default)]
enum Stance {
    #[default]
    Learning,
    WaitingAfter(Setback),
    Disabled,
}

/// All that the rule knows of one site.
#[derive(Clone, Copy, Default)]
pub(crate) struct Progress {
    /// Those that the engine has heard of, which include all of the warm-up.
    misses: u16,
    setbacks: u8,
    stance: Stance,
}

impl Progress {
    /// Forgets all misses and setbacks. A site that is disabled stays so.
    pub(super) fn clear(&mut self, disable: bool) {
        let stance =
            if disable || self.is_disabled() { Stance::Disabled } else { Stance::Learning };
        *self = Self { misses: 0, setbacks: 0, stance };
    }

    pub(crate) fn count_miss(&mut self) {
        self.misses = self.misses.saturating_add(1);
    }

    pub(crate) fn set_back(&mut self, setback: Setback) {
        self.setbacks = self.setbacks.saturating_add(1);
        self.take(Stance::WaitingAfter(setback));
    }

    pub(crate) fn succeed(&mut self) {
        self.take(Stance::Learning);
    }

    fn take(&mut self, stance: Stance) {
        if !self.is_disabled() {
            self.stance = stance;
        }
    }

    pub(crate) fn is_disabled(self) -> bool {
        matches!(self.stance, Stance::Disabled)
    }

    /// Whether the site has yet to miss as often as a stable set of a few thousand cases takes.
    pub(crate) fn is_new(self) -> bool {
        self.misses < 1 << 12
    }

    pub(super) fn has_run(self) -> bool {
        self.misses > 0
    }

    pub(super) fn is_warming_up(self, policy: &Policy) -> bool {
        self.misses < policy.warm_up && !self.is_disabled()
    }

    #[inline]
    pub(super) fn pace(self, policy: &Policy, prices: Prices) -> Pace {
        let doublings = self.setbacks.saturating_sub(policy.back_off_after);
        let is_warming_up = self.is_warming_up(policy);
        let (wait, is_settled) = match self.stance {
            Stance::Disabled => (Pace::NEVER, true),
            _ if is_warming_up => (Pace::NEVER, false),
            Stance::Learning => (0, false),
            Stance::WaitingAfter(Setback::Loss) => (doublings.min(prices.loss), false),
            Stance::WaitingAfter(Setback::Failure) => {
                (doublings.min(prices.failure), doublings >= prices.failure)
            }
        };
        Pace { wait, is_settled, reports_all: is_warming_up, lacks_code: false, uses_table: false }
    }
}

/// What a miss has to know in order to decide, without the lock, whether to go to the engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Pace {
    /// The site tries to learn at one miss in `1 << wait`, or [never](Self::NEVER).
    pub(crate) wait: u8,
    /// The wait is at its longest, so the engine need not hear of an attempt that fails.
    pub(crate) is_settled: bool,
    /// The engine counts even the misses that make no attempt.
    pub(crate) reports_all: bool,
    /// The site knows a case that its code does not hold at the moment.
    pub(crate) lacks_code: bool,
    /// The site is megamorphic, so the [filter](crate::table::Filter) has a say in what it learns.
    pub(crate) uses_table: bool,
}

impl Pace {
    pub(crate) const NEVER: u8 = 15;

    #[inline]
    pub(super) fn to_bits(self) -> u8 {
        let flags = [self.is_settled, self.reports_all, self.lacks_code, self.uses_table];
        flags.into_iter().zip(4..).fold(self.wait, |bits, (flag, at)| bits | u8::from(flag) << at)
    }

    #[inline(always)]
    pub(super) const fn from_bits(bits: u8) -> Self {
        Self {
            wait: bits & 15,
            is_settled: bits & 1 << 4 != 0,
            reports_all: bits & 1 << 5 != 0,
            lacks_code: bits & 1 << 6 != 0,
            uses_table: bits & 1 << 7 != 0,
        }
    }

    /// Whether this miss is one that tries. Only a site that waits has to `draw` a turn.
    #[inline(always)]
    pub(crate) fn tries(self, draw: impl FnOnce() -> Turn) -> bool {
        self.wait == 0 || self.wait != Self::NEVER && draw().0 >> (16 - self.wait) == 0
    }
}

/// A number that each miss of a waiting site draws. The low ones try to learn.
///
/// Turns go round in a step that is far from every simple fraction of the circle. So the low ones come at
/// the right rate, less than twice their average apart, and in no rhythm that receivers could keep.
#[derive(Clone, Copy, Default)]
pub(crate) struct Turn(pub(crate) u16);

impl Turn {
    #[inline(always)]
    pub(crate) const fn next(self) -> Self {
        Self(self.0.wrapping_add(0x4c33))
    }

    /// The same wait as a count, for code that counts it down: from 3/4 to 5/4 of its length.
    pub(crate) const fn misses_to_skip(self, wait: u8) -> u32 {
        let length: u32 = (1 << wait) - 1;
        length - length / 4 + self.0 as u32 * (length / 2) / (1 << 16)
    }
}

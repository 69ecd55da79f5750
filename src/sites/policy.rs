//! When a site learns and when it waits. Pure: it knows nothing of code, and has no clock.
//!
//! A hit is never counted, so a site cannot tell a rare invalidation from a frequent one. It need
//! not. If it waits for as many slow accesses as learning again costs, its *price*, then thrashing
//! takes a bounded share of its time, and a healthy site hardly notices.
//!
//! A receiver that cannot be cached says nothing about the next one, so only maps like its own
//! wait. One that is taken for such a map is still tried in its turn: the waits are uneven, so that
//! no rhythm of receivers can keep it from coming first.

use std::num::NonZeroU8;

use crate::model::{Map, Reason, State};

/// A site that loses a case tries again once this many of its misses have passed with no
/// invalidation or collection, whatever its price.
const QUIET: u16 = 80;

const EVERY_MAP: u8 = u8::MAX;

/// When sites learn, go megamorphic, wait and give up.
///
/// A **strike** is an attempt that cached nothing, or the loss of a case to an invalidation of its
/// map or validity cell. Clearing a site forgets its strikes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    warm_up: u16,
    max_cases: u8,
    back_off_after: u8,
    give_up_after: Option<u8>,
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
    /// - An invalidation costs a site at most 80 misses before it learns again. Only if more follow
    ///   meanwhile, and patches are dear, does it wait longer.
    /// - After an attempt that cached nothing, most other maps do not wait.
    /// - A site that never gives up waits in the same way when collections keep taking its cases or
    ///   its stub, or when its cases keep replacing each other.
    #[must_use]
    pub const fn back_off_after(mut self, strikes: u8) -> Self {
        self.back_off_after = strikes;
        self
    }

    /// How many strikes make a site [generic](State::Generic): by default `None`, for never.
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

    /// A site has missed on `map`. Gives the reason, if it is not to try to learn. `epoch` counts
    /// the cache's invalidations and collections.
    #[inline]
    pub(super) fn missed(
        &self,
        mut site: Progress,
        map: Option<Map>,
        epoch: u64,
    ) -> (Progress, Option<Reason>) {
        if site.state == State::Generic {
            return (site, Some(Reason::GaveUp));
        }
        if site.state == State::Uninitialized && self.warm_up > 0 {
            (site.state, site.wait, site.waiting) =
                (State::Premonomorphic, self.warm_up, EVERY_MAP);
        }
        if site.wait == 0 || site.waiting & group(map) == 0 {
            return (Progress { quiet_since: None, ..site }, None);
        }
        site.wait -= 1;
        if site.wait.is_multiple_of(QUIET)
            && let Some(since) = &mut site.quiet_since
            && std::mem::replace(since, stamp(epoch)) == stamp(epoch)
        {
            site.wait = 0;
        }
        (site, Some(if site.strikes == 0 { Reason::WarmingUp } else { Reason::BackingOff }))
    }

    /// A site that is not megamorphic now has `cases` cases on its list.
    #[inline]
    pub(super) fn holding(&self, site: Progress, cases: usize) -> Progress {
        let state: State = match (site.state, cases) {
            (State::Generic | State::Megamorphic, _) => site.state,
            (_, 0) => State::Premonomorphic,
            (_, 1) => State::Monomorphic,
            _ if cases <= self.max_cases.into() => State::Polymorphic,
            _ => State::Megamorphic,
        };
        Progress { state, ..site }
    }

    /// `price` is how many slow accesses cost as much as the site's next attempt.
    pub(super) fn set_back(&self, mut site: Progress, setback: Setback, price: u16) -> Progress {
        if matches!(setback, Setback::Churn { .. }) && self.give_up_after.is_some() {
            return site;
        }
        site.strikes = site.strikes.saturating_add(1);
        site.state = match site.state {
            _ if self.give_up_after.is_some_and(|limit| site.strikes >= limit) => State::Generic,
            State::Uninitialized => State::Premonomorphic,
            state => state,
        };
        let doubled = match site.strikes.saturating_sub(self.back_off_after) {
            0 => 0,
            over => 1 << over.min(15),
        };
        match setback {
            // A wait that started again each time could last for ever.
            _ if site.quiet_since.is_some() => site,
            Setback::Invalidation { epoch } | Setback::Churn { epoch } => {
                let (wait, quiet_since) = (price.min(doubled), Some(stamp(epoch)));
                Progress { wait, waiting: EVERY_MAP, quiet_since, ..site }
            }
            Setback::Refusal { map, turn } => {
                // Each group has had an attempt to pay for.
                let waiting = group(map) | if site.wait == 0 { 0 } else { site.waiting };
                let longest = price * waiting.count_ones() as u16 + scatter(turn.into(), 4);
                Progress { wait: longest.min(doubled), waiting, ..site }
            }
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Setback {
    /// An attempt cached nothing. `turn` differs each time.
    Refusal {
        map: Option<Map>,
        turn: u32,
    },
    Invalidation {
        epoch: u64,
    },
    /// A case or a stub was lost in another way, which is no reason to give up.
    Churn {
        epoch: u64,
    },
}

/// All that the policy knows of one site.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Progress {
    pub(super) state: State,
    strikes: u8,
    /// How many more misses pass before the next attempt.
    wait: u16,
    /// The groups of maps whose misses those are.
    waiting: u8,
    /// From a loss until the next attempt, the epoch when it was last looked at.
    quiet_since: Option<NonZeroU8>,
}

impl Progress {
    pub(super) const NEW: Self =
        Self { state: State::Uninitialized, strikes: 0, wait: 0, waiting: 0, quiet_since: None };
    pub(super) const DISABLED: Self = Self { state: State::Generic, ..Self::NEW };
}

/// One of eight bits. A map's word itself is not kept, since a collector would have to see it.
#[inline]
fn group(map: Option<Map>) -> u8 {
    1 << scatter(map.map_or(0, |map| map.0), 3)
}

#[inline]
fn scatter(word: u64, bits: u32) -> u16 {
    (word.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - bits)) as u16
}

/// Two epochs that are taken for one only end a wait early.
fn stamp(epoch: u64) -> NonZeroU8 {
    NonZeroU8::MIN.saturating_add((epoch % 255) as u8)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is a miss that would learn a new case (`c`) or fail (`f`), for one map. The
    /// result has the state after each, or a lower-case letter or `-` if no attempt was made.
    fn run(policy: Policy, script: &str) -> String {
        let (mut site, mut cases) = (Progress::NEW, 0);
        let step = |(turn, letter)| {
            let (next, skipped) = policy.missed(site, None, 0);
            site = match (skipped, letter) {
                (Some(_), _) => next,
                (None, 'c') => {
                    cases += 1;
                    policy.holding(next, cases)
                }
                (None, _) => policy.set_back(next, Setback::Refusal { map: None, turn }, 32),
            };
            match skipped {
                Some(Reason::WarmingUp) => 'w',
                Some(Reason::BackingOff) => '-',
                Some(_) => 'g',
                None => site.state.mark(),
            }
        };
        (0..).zip(script.chars()).map(step).collect()
    }

    #[test]
    fn each_policy_gives_its_sequence_of_states() {
        let default = Policy::new();
        let table = [
            (default, "ccccccc", "w1PPPNN"),
            (default.warm_up(0), "cc", "1P"),
            (default.warm_up(0), "fc", ".1"),
            (default.warm_up(3), "ccccc", "www1P"),
            (default.max_cases(1), "ccc", "w1N"),
            (default, "ffffffffffffff", "w.....--.----."),
            (default.back_off_after(0), "ccfccc", "w11--P"),
            (default.give_up_after(Some(2)), "ccffc", "w11Gg"),
        ];
        for (policy, script, states) in table {
            assert_eq!(run(policy, script), states, "{policy:?} {script}");
        }
    }

    #[test]
    fn a_site_that_always_fails_stops_trying_only_if_told_to() {
        let script = "f".repeat(48_000);
        let attempts = |policy| run(policy, &script).matches(['.', 'G']).count();
        assert!((1000..1500).contains(&attempts(Policy::new())));
        assert_eq!(attempts(Policy::new().give_up_after(Some(24))), 24);
    }
}

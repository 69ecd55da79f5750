//! When a site learns, waits and gives up. Pure: it knows nothing of code.

use crate::model::{Reason, State};

/// The longest wait between two attempts is two to this power, in misses.
const LONGEST_WAIT: u8 = 12;

/// When sites learn, go megamorphic, back off and give up.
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
        Self {
            warm_up: 1,
            max_cases: 4,
            back_off_after: 4,
            give_up_after: Some(24),
            table_bits: 14,
        }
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
    /// before it tries again: 2, then 4, and so on up to 4,096.
    #[must_use]
    pub const fn back_off_after(mut self, strikes: u8) -> Self {
        self.back_off_after = strikes;
        self
    }

    /// How many strikes make a site [generic](State::Generic): 24 by default, or `None` for never.
    #[must_use]
    pub const fn give_up_after(mut self, strikes: Option<u8>) -> Self {
        self.give_up_after = strikes;
        self
    }

    /// Each of the megamorphic table's two levels has `1 << bits` entries: from 1 to 24 bits, and
    /// 14 by default. Loads and stores each get a table, when their first site needs it.
    ///
    /// It hashes the low 32 bits of a map and a name, and starts to lose entries when it is about
    /// half full. An entry that is lost only misses again.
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

    /// A site has missed. Gives the reason, if it is not to try to learn.
    #[inline]
    pub(super) fn missed(&self, mut site: Progress) -> (Progress, Option<Reason>) {
        if site.state == State::Generic {
            return (site, Some(Reason::GaveUp));
        }
        if site.state == State::Uninitialized && self.warm_up > 0 {
            (site.state, site.wait) = (State::Premonomorphic, self.warm_up);
        }
        if site.wait == 0 {
            return (site, None);
        }
        site.wait -= 1;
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

    pub(super) fn strike(&self, site: Progress) -> Progress {
        let strikes: u8 = site.strikes.saturating_add(1);
        let wait: u16 = match strikes.saturating_sub(self.back_off_after) {
            0 => 0,
            over => 1 << over.min(LONGEST_WAIT),
        };
        let state: State = match site.state {
            _ if self.give_up_after.is_some_and(|limit| strikes >= limit) => State::Generic,
            State::Uninitialized => State::Premonomorphic,
            state => state,
        };
        Progress { state, strikes, wait }
    }
}

/// All that the policy knows of one site.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Progress {
    pub(super) state: State,
    strikes: u8,
    /// How many more misses pass before the next attempt.
    wait: u16,
}

impl Progress {
    pub(super) const NEW: Self = Self { state: State::Uninitialized, strikes: 0, wait: 0 };
    pub(super) const DISABLED: Self = Self { state: State::Generic, ..Self::NEW };
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is a miss that would learn a new case (`c`) or fail (`f`). The result has the
    /// state after each, in lower case or as `-` if no attempt was made.
    fn run(policy: Policy, script: &str) -> String {
        let (mut site, mut cases) = (Progress::NEW, 0);
        let step = |letter| {
            let (next, skipped) = policy.missed(site);
            site = match (skipped, letter) {
                (Some(_), _) => next,
                (None, 'c') => {
                    cases += 1;
                    policy.holding(next, cases)
                }
                (None, _) => policy.strike(next),
            };
            match skipped {
                Some(Reason::WarmingUp) => 'w',
                Some(Reason::BackingOff) => '-',
                Some(_) => 'g',
                None => site.state.mark(),
            }
        };
        script.chars().map(step).collect()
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
    fn a_site_that_always_fails_stops_trying_unless_told_never_to() {
        let script = "f".repeat(2_000_000);
        let attempts = |policy| run(policy, &script).matches(['.', 'G']).count();
        assert_eq!(attempts(Policy::new()), 24);
        assert_eq!(attempts(Policy::new().give_up_after(None)), 4 + 11 + 488);
    }
}

//! When a site learns and when it waits. Pure: it knows nothing of code, and has no clock.
//!
//! A hit is never counted, so a site cannot tell a rare invalidation from a frequent one. It need
//! not. If it waits for as many slow accesses as learning again costs, its *price*, then thrashing
//! takes a bounded share of its time, and a healthy site hardly notices. Where the price is high,
//! a wait is cut short unless the invalidation comes again.
//!
//! A receiver that cannot be cached says nothing about the next one, so only maps like its own
//! wait. One that is taken for such a map is still tried in its turn: waits are uneven, and are
//! never started again, so no rhythm of receivers can keep it from coming first. Once those
//! waits have reached their full length, the site *settles*: it keeps a [`Pace`], and counts nothing.
//!
//! The megamorphic table cannot tell a map that will come again from one that will not, either. Once it
//! has lost some cases it waits as a site does, and as it grows, which makes learning dearer, it waits
//! longer.

use std::num::NonZeroU8;

use super::Policy;
use crate::dependents::Dependency;
use crate::model::{Map, Pace, Reason, State, Turn, group, scatter};

/// Whatever its price, a site tries again once this many of its misses have passed with no new
/// invalidation of what it had rested on.
const QUIET: u16 = 80;

/// The price for a site that may give up, so that its last strikes are far apart.
const PRICE_OF_GIVING_UP: u16 = 4096;

/// A site settles when its wait for a map that cannot be cached would pass this.
const LONGEST_COUNTED_WAIT: u16 = 32;

/// In place of a count, which is this high only in warming up. Every site pays for each byte here.
const SETTLED: u16 = u16::MAX;

/// How many cases that a table has lost, or holds, make a strike.
const LOST_PER_STRIKE: usize = 64;
const HELD_PER_STRIKE: usize = 512;

/// The period of a table that loses cases. Each further strike for its size doubles it.
pub(super) const SHORT_PERIOD: u64 = 32;
const LONGEST_PERIOD: u64 = 128;

#[derive(Clone, Copy)]
pub(crate) enum Setback {
    /// The receiver has no map, or no case that can be cached.
    Uncacheable(Option<Map>),
    /// An attempt cached nothing, for another reason.
    Refusal(Option<Map>),
    Invalidation(Dependency),
    /// A case or a stub was lost in another way, which is no reason to give up.
    Churn,
}

/// All that the policy knows of one site.
#[derive(Clone, Copy)]
pub(super) struct Progress {
    pub(super) state: State,
    strikes: u8,
    /// How many more misses pass before the next attempt, or [`SETTLED`].
    wait: u16,
    waiting: Waiting,
}

/// Whose misses those are. It holds only hashes, since a collector would have to see a word.
#[derive(Clone, Copy)]
enum Waiting {
    /// Those of the maps in these [groups](group).
    Maps(u8),
    /// All, from a loss until the next attempt. `seen` is its cause's tally at the last look.
    Loss { cause: Option<NonZeroU8>, seen: NonZeroU8 },
}

impl Progress {
    pub(super) const NEW: Self =
        Self { state: State::Uninitialized, strikes: 0, wait: 0, waiting: Waiting::Maps(0) };
    pub(super) const DISABLED: Self = Self { state: State::Generic, ..Self::NEW };

    /// The groups of maps that wait for good, at a [`Pace`].
    #[inline]
    fn settled(&self) -> Option<u8> {
        let Waiting::Maps(groups) = self.waiting else { return None };
        (self.wait == SETTLED && self.strikes > 0).then_some(groups)
    }

    pub(super) fn end_wait(&mut self) {
        if self.settled().is_none() {
            self.wait = 0;
        }
    }
}

/// A policy, and what it remembers of the whole cache.
pub(super) struct Pacer {
    policy: Policy,
    /// The invalidations of each [`cause`]. One that comes round again only ends a wait early.
    tallies: [NonZeroU8; 256],
    refusals: u64,
}

impl Pacer {
    pub(super) fn new(policy: Policy) -> Self {
        Self { policy, tallies: [NonZeroU8::MIN; 256], refusals: 0 }
    }

    pub(super) fn count_invalidation(&mut self, of: Dependency) {
        let tally = &mut self.tallies[usize::from(cause(of).get())];
        *tally = tally.checked_add(1).unwrap_or(NonZeroU8::MIN);
    }

    fn tally(&self, cause: NonZeroU8) -> NonZeroU8 {
        self.tallies[usize::from(cause.get())]
    }

    /// The waits of a site that nothing counts down. `period` is its table's, or 1.
    #[inline]
    pub(super) fn pace(&self, site: &Progress, period: u64) -> Pace {
        let refused = site.settled().unwrap_or(0);
        if site.state == State::Generic { Pace::NEVER } else { Pace::new(period, refused) }
    }

    /// A table that holds and has lost so many cases learns at one miss in this many.
    pub(super) fn period(&self, held: usize, lost: usize) -> u64 {
        let over = |strikes: usize| {
            u8::try_from(strikes).unwrap_or(u8::MAX).saturating_sub(self.policy.back_off_after)
        };
        match over(held / HELD_PER_STRIKE).max(over(lost / LOST_PER_STRIKE).min(1)) {
            0 => 1,
            steps => (SHORT_PERIOD << (steps - 1).min(8)).min(LONGEST_PERIOD),
        }
    }

    /// A site has missed on `map`. Fails if it is not to try to learn.
    #[inline]
    pub(super) fn miss(
        &self,
        site: &mut Progress,
        map: Option<Map>,
        turn: Turn,
        period: u64,
    ) -> Result<(), Reason> {
        if site.state == State::Generic {
            return Err(Reason::GaveUp);
        } else if self.pace(site, period).waits(map, turn) {
            return Err(Reason::BackingOff);
        } else if site.settled().is_some() {
            return Ok(());
        }
        if site.state == State::Uninitialized && self.policy.warm_up > 0 {
            (site.state, site.wait) = (State::Premonomorphic, self.policy.warm_up);
            site.waiting = Waiting::Maps(u8::MAX);
        }
        match &mut site.waiting {
            Waiting::Maps(groups) if site.wait == 0 || *groups & group(map) == 0 => return Ok(()),
            Waiting::Loss { .. } if site.wait == 0 => {
                site.waiting = Waiting::Maps(0);
                return Ok(());
            }
            Waiting::Loss { cause: Some(cause), seen } => match site.wait % QUIET {
                0 => *seen = self.tally(*cause),
                1 if *seen == self.tally(*cause) => site.wait = 1,
                _ => {}
            },
            Waiting::Maps(_) | Waiting::Loss { .. } => {}
        }
        site.wait -= 1;
        Err(if site.strikes == 0 { Reason::WarmingUp } else { Reason::BackingOff })
    }

    /// A site that is not megamorphic now has `cases` cases on its list.
    #[inline]
    pub(super) fn hold(&self, site: &mut Progress, cases: usize) {
        site.state = match (site.state, cases) {
            (State::Generic | State::Megamorphic, _) => site.state,
            (_, 0) => State::Premonomorphic,
            (_, 1) => State::Monomorphic,
            _ if cases <= self.policy.max_cases.into() => State::Polymorphic,
            _ => State::Megamorphic,
        };
    }

    /// `price` is how many slow accesses cost as much as the site's next attempt.
    pub(super) fn set_back(&mut self, site: &mut Progress, setback: Setback, price: u16) {
        let Policy { back_off_after, give_up_after, .. } = self.policy;
        if matches!(setback, Setback::Churn) && self.may_give_up() {
            return;
        }
        match (site.settled(), setback) {
            (Some(groups), Setback::Uncacheable(map)) => {
                return site.waiting = Waiting::Maps(groups | group(map));
            }
            (Some(_), _) => site.wait = 0,
            // A warm-up must not be taken for it.
            (None, _) => site.wait = site.wait.min(SETTLED - 1),
        }
        site.strikes = site.strikes.saturating_add(1);
        site.state = match site.state {
            _ if give_up_after.is_some_and(|limit| site.strikes >= limit) => State::Generic,
            State::Uninitialized => State::Premonomorphic,
            state => state,
        };
        let doubled = match site.strikes.saturating_sub(back_off_after) {
            0 => 0,
            over => 1 << over.min(15),
        };
        let in_full = if doubled > QUIET { doubled.next_multiple_of(QUIET) } else { doubled };
        (site.waiting, site.wait) = match (site.waiting, setback) {
            _ if self.may_give_up() => (Waiting::Maps(u8::MAX), doubled.min(PRICE_OF_GIVING_UP)),
            // A wait that started again each time could last for ever.
            (Waiting::Loss { .. }, Setback::Invalidation(of)) => (self.loss(of), site.wait),
            (Waiting::Loss { .. }, _) => return,
            (_, Setback::Uncacheable(map)) if doubled > LONGEST_COUNTED_WAIT => {
                (Waiting::Maps(group(map)), SETTLED)
            }
            (Waiting::Maps(groups), Setback::Uncacheable(map) | Setback::Refusal(map))
                if site.wait > 0 =>
            {
                (Waiting::Maps(groups | group(map)), site.wait)
            }
            // Each group that joined the last wait has had an attempt to pay for.
            (Waiting::Maps(groups), Setback::Uncacheable(map) | Setback::Refusal(map)) => {
                self.refusals += 1;
                let jitter = u16::from(scatter(self.refusals) >> 4);
                let owed = price * groups.count_ones().max(1) as u16;
                (Waiting::Maps(group(map)), doubled.min(owed + jitter))
            }
            (_, Setback::Invalidation(of)) => (self.loss(of), in_full.min(price)),
            (_, Setback::Churn) => {
                (Waiting::Loss { cause: None, seen: NonZeroU8::MIN }, in_full.min(price))
            }
        };
    }

    pub(super) fn may_give_up(&self) -> bool {
        self.policy.give_up_after.is_some()
    }

    fn loss(&self, of: Dependency) -> Waiting {
        Waiting::Loss { cause: Some(cause(of)), seen: self.tally(cause(of)) }
    }
}

fn cause(dependency: Dependency) -> NonZeroU8 {
    let hash = match dependency {
        Dependency::Map(map) => scatter(map.0),
        Dependency::Validity(cell) => scatter(!cell.0),
        Dependency::Target(address) => scatter(address as u64),
        Dependency::Site(_) | Dependency::Unguarded => 0,
    };
    NonZeroU8::new(hash).unwrap_or(NonZeroU8::MIN)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is a miss that would learn a new case (`c`) or fail (`f`), for one map. The
    /// result has the state after each, or a lower-case letter or `-` if no attempt was made.
    fn run(policy: Policy, script: &str) -> String {
        let (mut pacer, mut site, mut cases) = (Pacer::new(policy), Progress::NEW, 0);
        let mut turn = Turn(0);
        let step = |letter| {
            turn = turn.next();
            let skipped = pacer.miss(&mut site, None, turn, 1).err();
            match (skipped, letter) {
                (Some(_), _) => {}
                (None, 'c') => {
                    cases += 1;
                    pacer.hold(&mut site, cases);
                }
                (None, _) => pacer.set_back(&mut site, Setback::Uncacheable(None), 32),
            }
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
    fn a_site_that_always_fails_stops_trying_only_if_told_to() {
        let script = "f".repeat(48_000);
        let attempts = |policy| run(policy, &script).matches(['.', 'G']).count();
        assert!((1400..1600).contains(&attempts(Policy::new())));
        let limited = Policy::new().give_up_after(Some(24));
        assert_eq!((attempts(limited), run(limited, &script).find('G')), (24, Some(36_886)));
    }
}

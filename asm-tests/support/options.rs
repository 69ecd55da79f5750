//! Settings for the tests' caches.

use icpatch::trace::Ring;
use icpatch::{Options, Policy, Strategy};

/// The strategies that have executable memory.
pub const STRATEGIES: [Strategy; 2] = [Strategy::Dual, Strategy::Protect];

/// What `Auto` picks on a host that refuses nothing.
pub const BEST_STRATEGY: Strategy = if cfg!(native) { Strategy::Dual } else { Strategy::Data };

/// A policy that learns at the first miss, and never backs off.
pub fn eager() -> Policy {
    Policy::new().warm_up(0).back_off_after(u8::MAX).table_bits(10)
}

/// Options with the [`eager`] policy, and their log.
pub fn logged() -> (Options, Ring) {
    let log = Ring::new(usize::MAX);
    (Options::new().policy(eager()).sink(log.clone()), log)
}

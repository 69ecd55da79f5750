//! What a race needs x86-64 for: sites and methods in code, and pausing a thread inside an access.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fastrand::Rng;
use icpatch::{Cache, Shared};
use test_support::atomic_vm::{Site, Style, Vm, form};
use test_support::{Distance, OwnMemory, Way, trap};

use super::counts::bump;
use super::places::{ACCESSES, BODIES, CALLS, GUARDLESS, Plan, WORDS};
use super::{NOWHERE, Race, race};
use crate::{Protocol, goes_wrong};

pub fn prepare(cache: &Cache<Vm, Shared>) {
    trap::install_handler();
    cache.host().methods.install(cache);
}

pub fn new_site(cache: &Cache<Vm, Shared>, (kind, keys, rooms): Plan, rng: &mut Rng) -> Site {
    let form = form(kind, keys[0]);
    let form = rooms.iter().fold(form, |form, &room| form.room_for(room));
    let form = if kind.is_call() && rng.bool() { form.tail() } else { form };
    let site = match [Distance::Near, Distance::Far].get(rng.usize(..8)) {
        Some(&distance) => {
            let memory = OwnMemory::new(1, cache.host().methods.anchor(), distance);
            Site::attached(cache, form, kind, keys[0], memory)
        }
        None => Site::with_form(cache, form, kind, keys[0]),
    };
    site.unwrap()
}

impl Race<'_> {
    /// Sleeps after one of the access's first instructions, which the scheduler alone seldom does.
    pub fn pause_within(
        &self,
        at: usize,
        site: &Site,
        run: &dyn Fn() -> u64,
        rng: &mut Rng,
    ) -> u64 {
        let mut is_inside: bool = site.function.is_none();
        let most: u32 = match site.inline {
            // Unoptimised, it takes hundreds of instructions to reach the guard.
            Some(_) if cfg!(debug_assertions) => 1000,
            Some(_) => 60,
            None => [8, 8, 24][rng.usize(..3)],
        };
        let mut steps: u32 = rng.u32(1..most);
        let between = |registers: &mut trap::Registers| {
            is_inside |= registers.get(libc::REG_RIP) == site.address as u64;
            steps -= u32::from(is_inside);
            if steps == 0 {
                self.paused_at.store(at, Relaxed);
                std::thread::sleep(Duration::from_micros(500));
                _ = self.paused_at.compare_exchange(at, NOWHERE, Relaxed, Relaxed);
                bump(&self.counts.pauses);
            }
            steps > 0
        };
        trap::single_step(between, run)
    }

    pub fn free_methods(&self) {
        self.cache.host().methods.install(self.cache);
        bump(&self.counts.freed_targets);
    }
}

fn catches_the_unsound_protocol(style: Style, plans: &[Plan]) {
    catches_it_in(&[Way::Code], style, plans);
}

fn catches_it_in(ways: &[Way], style: Style, plans: &[Plan]) {
    // It ends at the first wrong value, long before these counts.
    goes_wrong(|| race(style, (plans, ways), Protocol::Unsound, 100_000_000, 10_000_000));
}

#[test]
fn the_race_catches_the_unsound_protocol_in_fields() {
    catches_the_unsound_protocol(Style::Narrow, ACCESSES);
}

#[test]
fn the_race_catches_the_unsound_protocol_in_bodies() {
    catches_the_unsound_protocol(Style::Mixed, BODIES);
}

#[test]
fn the_race_catches_the_unsound_protocol_in_calls() {
    catches_the_unsound_protocol(Style::Mixed, CALLS);
}

#[test]
fn the_race_catches_the_unsound_protocol_at_words() {
    catches_the_unsound_protocol(Style::Wide, WORDS);
}

#[test]
fn the_race_catches_the_unsound_protocol_with_no_guard() {
    catches_the_unsound_protocol(Style::Narrow, GUARDLESS);
}

#[test]
fn the_race_catches_the_unsound_protocol_in_inline_cells() {
    catches_it_in(&[Way::Cell], Style::Wide, &[ACCESSES, BODIES, CALLS, WORDS].concat());
}

//! What a race needs x86-64 for: sites and methods in code, and pausing a thread inside an access.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fastrand::Rng;
use icpatch::{Cache, Shared};
use test_support::atomic_vm::{Site, Style, Vm, form};
use test_support::{Distance, OwnMemory, Way, setting, trap};

use super::counts::bump;
use super::places::{ACCESSES, BODIES, CALLS, GUARDLESS, Plan, ROUTABLE, WORDS};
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

/// Whether the site starts as a routed body does, with `mov r10d, <its position>`.
pub fn is_routed(site: &Site) -> bool {
    // SAFETY: this thread may run the function, and a shared site starts with an aligned word.
    let bytes_at = |offset| unsafe { ((site.address + offset) as *const [u8; 2]).read_volatile() };
    // A callable stub's site comes after an `endbr64`.
    let start = || if bytes_at(0) == [0xF3, 0x0F] { 8 } else { 0 };
    site.function.is_some() && bytes_at(start()) == [0x41, 0xBA]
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
        let is_routed: bool = is_routed(site);
        let most: u32 = match site.inline {
            // Unoptimised, it takes hundreds of instructions to reach the guard.
            Some(_) if cfg!(debug_assertions) => 1000,
            Some(_) => 60,
            None if is_routed => 40,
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
                self.counts.routed_pauses.fetch_add(is_routed.into(), Relaxed);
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

#[test]
fn no_access_goes_wrong_while_sites_are_routed_and_come_back() {
    let loads: u64 = setting("ICPATCH_RACE_LOADS", 300_000).div_ceil(5);
    let patches: u64 = setting("ICPATCH_RACE_PATCHES", 3_000).div_ceil(5);
    for style in [Style::Wide, Style::Mixed, Style::Boxed] {
        race((style, true), (&ROUTABLE.repeat(3), &[Way::Code]), Protocol::Sound, loads, patches);
    }
}

fn catches_the_unsound_protocol(style: Style, plans: &[Plan]) {
    catches_it_in(&[Way::Code], (style, false), plans);
}

fn catches_it_in(ways: &[Way], setup: (Style, bool), plans: &[Plan]) {
    // It ends at the first wrong value, long before these counts.
    goes_wrong(|| race(setup, (plans, ways), Protocol::Unsound, 100_000_000, 10_000_000));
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
fn the_race_catches_the_unsound_protocol_in_routed_sites() {
    catches_it_in(&[Way::Code], (Style::Wide, true), ROUTABLE);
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
    catches_it_in(&[Way::Cell], (Style::Wide, false), &[ACCESSES, BODIES, CALLS, WORDS].concat());
}

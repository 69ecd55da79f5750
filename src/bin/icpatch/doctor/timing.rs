//! Times a step that is too short to time alone.

use std::time::{Duration, Instant};

use anyhow::Result;

pub const ROUNDS: usize = 15;
const STEPS_PER_ROUND: u32 = 100;

/// The time of one `step`, in the middle round.
pub fn median(mut step: impl FnMut(u32) -> Result<()>) -> Result<Duration> {
    let mut rounds: [Duration; ROUNDS] = [Duration::ZERO; ROUNDS];
    for round in &mut rounds {
        let start = Instant::now();
        (0..STEPS_PER_ROUND).try_for_each(&mut step)?;
        *round = start.elapsed() / STEPS_PER_ROUND;
    }
    rounds.sort_unstable();
    Ok(rounds[ROUNDS / 2])
}

//! Timing several sides in turn, so that noise falls on all of them alike.

use std::time::{Duration, Instant};

/// Does its work once or more, and gives the nanoseconds that one unit of it took.
pub type Side<'a> = Box<dyn FnMut() -> f64 + 'a>;

/// A side that repeats `work`, which is `units` units, for about two milliseconds.
pub fn repeated<'a>(units: usize, mut work: impl FnMut() + 'a) -> Side<'a> {
    work();
    let once: Duration = time(&mut work);
    let repeats = (2e-3 / once.as_secs_f64().max(1e-8)).ceil() as usize;
    Box::new(move || {
        // The other side has just had the caches and the branch predictor.
        work();
        nanos(time(|| (0..repeats).for_each(|_| work())), repeats * units)
    })
}

pub fn time(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

pub fn nanos(duration: Duration, units: usize) -> f64 {
    duration.as_secs_f64() * 1e9 / units as f64
}

/// The samples of each side, from `rounds` rounds in which each runs once.
pub fn in_turn(rounds: usize, sides: &mut [Side<'_>]) -> Vec<Vec<f64>> {
    let mut samples: Vec<Vec<f64>> = vec![Vec::new(); sides.len()];
    for _ in 0..rounds {
        sides.iter_mut().zip(&mut samples).for_each(|(side, samples)| samples.push(side()));
    }
    samples
}

/// The value that `share` of the samples are below.
pub fn quantile(samples: &[f64], share: f64) -> f64 {
    let mut sorted: Vec<f64> = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() - 1) as f64 * share).round() as usize]
}

pub fn median(samples: &[f64]) -> f64 {
    quantile(samples, 0.5)
}

/// The median, over the rounds, of one side's time over another's.
pub fn median_ratio(above: &[f64], below: &[f64]) -> f64 {
    median(&Vec::from_iter(above.iter().zip(below).map(|(above, below)| above / below)))
}

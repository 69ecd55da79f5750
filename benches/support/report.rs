//! Printing a ratio, and whether it meets its target.

use super::timing::{Side, in_turn, median, median_ratio, quantile};

pub const ROUNDS: usize = 61;

/// Which way up a ratio is, and its limit.
#[derive(Clone, Copy)]
pub enum Target {
    /// Our time over theirs.
    AtMost(f64),
    /// Their time over ours.
    AtLeast(f64),
}

impl Target {
    /// For lines that never have a limit of their own.
    pub const SLOWDOWN: Self = Self::AtMost(f64::NAN);
    pub const SPEEDUP: Self = Self::AtLeast(f64::NAN);
}

pub struct Report {
    pub names: Vec<String>,
    /// Added to each name.
    pub variant: &'static str,
    limit: Limit,
}

#[derive(Clone, Copy)]
enum Limit {
    /// That of each line's own `Target`.
    Own,
    Is(f64),
    None,
}

impl Report {
    /// With no `names`, every line is wanted.
    pub fn new(names: Vec<String>) -> Self {
        Self { names, variant: "", limit: Limit::Own }
    }

    pub fn wants(&self, name: &str) -> bool {
        self.names.is_empty() || self.names.contains(&format!("{name}{}", self.variant))
    }

    pub fn compare<'a>(
        &self,
        name: &str,
        target: Target,
        rounds: usize,
        sides: impl FnOnce() -> [Side<'a>; 2],
    ) {
        if !self.wants(name) {
            return;
        }
        let samples: Vec<Vec<f64>> = in_turn(rounds, &mut sides());
        let ratio = |(ours, theirs): (&f64, &f64)| match target {
            Target::AtMost(_) => ours / theirs,
            Target::AtLeast(_) => theirs / ours,
        };
        let ratios: Vec<f64> = samples[0].iter().zip(&samples[1]).map(ratio).collect();
        let (low, high) = (quantile(&ratios, 0.25), quantile(&ratios, 0.75));
        let (ours, theirs) = (median(&samples[0]), median(&samples[1]));
        let detail =
            format!("quartiles {low:.2} to {high:.2}; {ours:.2} ns against {theirs:.2} ns");
        self.line(name, median(&ratios), target, &detail);
    }

    pub fn line(&self, name: &str, value: f64, target: Target, detail: &str) {
        let verdict = |met: bool| if met { "met" } else { "MISSED" };
        let limit = match (self.limit, target) {
            (Limit::Own, Target::AtMost(limit) | Target::AtLeast(limit))
            | (Limit::Is(limit), _) => Some(limit),
            (Limit::None, _) => None,
        };
        let target: String =
            limit.filter(|it| !it.is_nan()).map_or_else(String::new, |limit| match target {
                Target::AtMost(_) => format!("at most {limit}: {}; ", verdict(value <= limit)),
                Target::AtLeast(_) => format!("at least {limit}: {}; ", verdict(value >= limit)),
            });
        println!("{name}{} {value:.2}  ({target}{detail})", self.variant);
    }

    /// Its lines have no target, unless it is given a limit.
    pub fn variant(&self, variant: &'static str) -> Self {
        Self { names: self.names.clone(), variant, limit: Limit::None }
    }

    pub fn with_limit(self, limit: f64) -> Self {
        Self { limit: Limit::Is(limit), ..self }
    }
}

/// The median of the first side's time over the second's, and the first's median time.
pub fn over(rounds: usize, mut sides: [Side<'_>; 2]) -> (f64, f64) {
    let samples = in_turn(rounds, &mut sides);
    (median_ratio(&samples[0], &samples[1]), median(&samples[0]))
}

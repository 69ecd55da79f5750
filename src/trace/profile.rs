//! The types that values had, at places that the VM chooses.
//!
//! A cache sees only misses, and stops looking once a site is megamorphic. A profile that is to be
//! complete therefore shares nothing with it.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex};

use super::lock;
use crate::site::Position;

/// Every type seen at each [`Probe`], with counts and without a cut-off.
///
/// ```
/// use icpatch::{Position, trace::TypeProfile};
///
/// let profile = TypeProfile::new();
/// let probe = profile.probe("area: shape", Position::new(3, 15));
/// for type_name in ["Circle", "Square", "Circle"] {
///     probe.record(type_name);
/// }
/// assert_eq!(probe.types(), [("Circle".to_owned(), 2), ("Square".to_owned(), 1)]);
/// print!("{profile}");
/// ```
#[derive(Debug, Default)]
pub struct TypeProfile {
    probes: Mutex<Vec<Arc<Probe>>>,
}

impl TypeProfile {
    /// A profile without probes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a probe.
    ///
    /// Its address, from [`Arc::as_ptr`], holds for as long as the profile lives. Generated code
    /// can pass it to a helper of the VM's that takes a `&Probe`.
    pub fn probe(&self, label: impl Into<String>, position: Position) -> Arc<Probe> {
        let probe = Arc::new(Probe { label: label.into(), position, counts: Mutex::default() });
        lock(&self.probes).push(Arc::clone(&probe));
        probe
    }

    /// Every probe, in the order of their making.
    pub fn probes(&self) -> Vec<Arc<Probe>> {
        lock(&self.probes).clone()
    }
}

impl fmt::Display for TypeProfile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for probe in self.probes() {
            let types = probe.types();
            let total: u64 = types.iter().map(|(_, count)| count).sum();
            let (label, position) = (probe.label.escape_debug(), probe.position);
            let values: String = counted(total, "value");
            writeln!(
                f,
                "{label} at {position}: {values}, {}",
                counted(types.len() as u64, "type")
            )?;
            for (name, count) in types {
                let share = 100.0 * count as f64 / total as f64;
                writeln!(f, "{count:>12} {share:>6.2}%  {}", name.escape_debug())?;
            }
        }
        Ok(())
    }
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// One place whose types are counted. Any thread may record at it.
#[derive(Debug)]
pub struct Probe {
    label: String,
    position: Position,
    counts: Mutex<HashMap<String, u64>>,
}

impl Probe {
    /// Counts one value, whose type the VM calls `type_name`. Only a new name allocates.
    pub fn record(&self, type_name: &str) {
        let mut counts = lock(&self.counts);
        match counts.get_mut(type_name) {
            Some(count) => *count += 1,
            None => _ = counts.insert(type_name.to_owned(), 1),
        }
    }

    /// What the VM called this probe.
    pub fn label(&self) -> &str {
        &self.label
    }

    /// Its place in the user's program.
    pub const fn position(&self) -> Position {
        self.position
    }

    /// Each type seen and its count, commonest first, then by name.
    pub fn types(&self) -> Vec<(String, u64)> {
        let mut types: Vec<(String, u64)> =
            lock(&self.counts).iter().map(|(name, &count)| (name.clone(), count)).collect();
        types.sort_unstable_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
        types
    }
}

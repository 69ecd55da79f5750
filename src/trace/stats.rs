//! Where the time off the hit path goes.

use std::cell::Cell;
use std::cmp::Reverse;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::os::Stopwatch;
use crate::sync::AtomicU64;

/// A kind of work that a cache counts and times. Hits are never counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Phase {
    /// Handling a miss, less the phases inside it.
    Miss,
    /// The VM's own code: its lookup and its slow access.
    Handler,
    /// Writing to live code.
    Patch,
    /// Assembling and placing a stub.
    StubBuilding,
    /// Making processors see new code.
    Synchronisation,
    /// Finding and dropping stale cases.
    Invalidation,
}

const PHASES: [Phase; 6] = [
    Phase::Miss,
    Phase::Handler,
    Phase::Patch,
    Phase::StubBuilding,
    Phase::Synchronisation,
    Phase::Invalidation,
];

thread_local! {
    /// Nanoseconds that finished timers took inside this thread's innermost running one.
    static NESTED_NS: Cell<u64> = const { Cell::new(0) };
}

/// A cache's running counters, if statistics are on. Its clones share them.
#[derive(Clone)]
pub(crate) struct Stats(Option<Arc<Counters>>);

type Counters = [Counter; PHASES.len()];

#[derive(Default)]
struct Counter {
    count: AtomicU64,
    self_ns: AtomicU64,
}

impl Stats {
    pub(crate) fn new(is_on: bool) -> Self {
        Self(is_on.then(Arc::default))
    }

    /// Times `phase` until the guard is dropped. Guards are dropped in reverse order.
    #[inline(always)]
    pub(crate) fn time(&self, phase: Phase) -> Option<Timer> {
        let timer = |counters| Timer(Running::start(counters, phase), PhantomData);
        self.0.as_ref().map(timer)
    }

    pub(crate) fn snapshot(&self, code_bytes: usize, bookkeeping_bytes: usize) -> RuntimeStats {
        let rows = self.0.clone().unwrap_or_default().each_ref().map(|counter| Row {
            count: counter.count.load(Relaxed),
            time: Duration::from_nanos(counter.self_ns.load(Relaxed)),
        });
        RuntimeStats { rows, code_bytes, bookkeeping_bytes }
    }
}

/// Charges its lifetime to a phase, less that of the timers inside it. It stays on its thread.
pub(crate) struct Timer(Running, PhantomData<*const ()>);

impl Drop for Timer {
    #[cold]
    fn drop(&mut self) {
        self.0.stop(self.0.started.elapsed());
    }
}

struct Running {
    counters: Arc<Counters>,
    phase: Phase,
    started: Stopwatch,
    /// What the enclosing timer's `NESTED_NS` was.
    siblings_ns: u64,
}

impl Running {
    #[cold]
    fn start(counters: &Arc<Counters>, phase: Phase) -> Self {
        let (counters, siblings_ns) = (Arc::clone(counters), NESTED_NS.replace(0));
        Self { counters, phase, siblings_ns, started: Stopwatch::start() }
    }

    fn stop(&self, elapsed: Duration) {
        let (counter, elapsed_ns) =
            (&self.counters[self.phase as usize], elapsed.as_nanos() as u64);
        let nested_ns = NESTED_NS.replace(self.siblings_ns.wrapping_add(elapsed_ns));
        counter.count.fetch_add(1, Relaxed);
        counter.self_ns.fetch_add(elapsed_ns.saturating_sub(nested_ns), Relaxed);
    }
}

/// The count and self time of each [`Phase`], and a cache's memory, at one moment.
///
/// It displays as V8's `--runtime-call-stats` table does: longest first, without unused phases.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RuntimeStats {
    rows: [Row; PHASES.len()],
    code_bytes: usize,
    bookkeeping_bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Row {
    count: u64,
    time: Duration,
}

impl RuntimeStats {
    /// How often `phase` ran. It is 0 unless the cache was built with statistics.
    pub const fn count(&self, phase: Phase) -> u64 {
        self.rows[phase as usize].count
    }

    /// The time spent in `phase` on all threads, less that of the phases inside it.
    pub const fn self_time(&self, phase: Phase) -> Duration {
        self.rows[phase as usize].time
    }

    /// The bytes of machine code in use.
    pub const fn code_bytes(&self) -> usize {
        self.code_bytes
    }

    /// The bytes of the cache's records of sites and cases.
    pub const fn bookkeeping_bytes(&self) -> usize {
        self.bookkeeping_bytes
    }
}

impl fmt::Display for RuntimeStats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const WIDTH: usize = 60;
        let total = Row {
            count: self.rows.iter().map(|row| row.count).sum(),
            time: self.rows.iter().map(|row| row.time).sum(),
        };
        let mut phases = PHASES;
        phases.sort_by_key(|&phase| Reverse(self.self_time(phase)));

        writeln!(f, "{:>18}{:>14}{:>20}", "Phase", "Time", "Count")?;
        writeln!(f, "{:=<WIDTH$}", "")?;
        for phase in phases.into_iter().filter(|&phase| self.count(phase) != 0) {
            self.rows[phase as usize].write(f, &format!("{phase:?}"), total)?;
        }
        writeln!(f, "{:-<WIDTH$}", "")?;
        total.write(f, "Total", total)?;
        writeln!(f, "\n{:>18}{:>12} bytes", "Code", self.code_bytes)?;
        writeln!(f, "{:>18}{:>12} bytes", "Bookkeeping", self.bookkeeping_bytes)
    }
}

impl Row {
    fn write(self, f: &mut fmt::Formatter<'_>, name: &str, total: Self) -> fmt::Result {
        let share = |part: f64, whole: f64| if whole > 0.0 { 100.0 * part / whole } else { 0.0 };
        let (seconds, count) = (self.time.as_secs_f64(), self.count);
        let time_share = share(seconds, total.time.as_secs_f64());
        let count_share = share(count as f64, total.count as f64);
        let ms = seconds * 1e3;
        writeln!(f, "{name:>18} {ms:>11.3}ms {time_share:>6.2}% {count:>11} {count_share:>6.2}%")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn self_time_leaves_out_what_is_nested() {
        let stats = Stats::new(true);
        let start = |phase: Phase| Running::start(stats.0.as_ref().unwrap(), phase);
        let ms = Duration::from_millis;

        let miss = start(Phase::Miss);
        let handler = start(Phase::Handler);
        start(Phase::Miss).stop(ms(1));
        handler.stop(ms(5));
        let patch = start(Phase::Patch);
        start(Phase::Synchronisation).stop(ms(2));
        patch.stop(ms(10));
        miss.stop(ms(20));

        let table = "             Phase          Time               Count
============================================================
             Patch       8.000ms  40.00%           1  20.00%
              Miss       6.000ms  30.00%           2  40.00%
           Handler       4.000ms  20.00%           1  20.00%
   Synchronisation       2.000ms  10.00%           1  20.00%
------------------------------------------------------------
             Total      20.000ms 100.00%           5 100.00%

              Code        4096 bytes
       Bookkeeping         512 bytes
";
        assert_eq!(stats.snapshot(4096, 512).to_string(), table);
    }
}

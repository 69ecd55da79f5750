//! What stands in for the native part in a build without it, where every site is a cell.

use std::sync::{Arc, OnceLock};

use crate::case::{Reason, Record};
use crate::error::Error;
use crate::os::{Choice, Strategy};
use crate::site::{DeadCode, Goal, Known, Location, Prices, Readers, SiteId, Source, Updated};
use crate::trace::{Log, Stats};

const WHY: &str = concat!("this build, for ", env!("ICPATCH_TARGET"), ", makes no machine code");

/// The registers at a site in machine code, of which this build has none.
#[derive(Debug)]
pub enum SavedRegisters {}

#[derive(Default)]
pub(crate) struct Settings {
    pub(crate) strategy: Strategy,
    pub(crate) limit: usize,
    pub(crate) own_stubs: usize,
}

pub(crate) struct Code {
    /// Set from the start, since there is nothing to try.
    pub(crate) choice: Arc<OnceLock<Choice>>,
}

#[rustfmt::skip]
impl Code {
    pub(crate) fn new(settings: Settings, _: bool, _: Stats, log: &mut Log) -> Result<Self, Error> {
        let passed_over = match settings.strategy {
            Strategy::Auto => [Strategy::Dual, Strategy::Protect].map(|it| (it, WHY.into())).into(),
            Strategy::Data => Vec::new(),
            strategy => return Err(Error::Unavailable { strategy, reason: WHY.into() }),
        };
        let choice = Choice { strategy: Strategy::Data, passed_over };
        log.note_fallbacks(&choice);
        Ok(Self { choice: Arc::new(choice.into()) })
    }

    pub(crate) fn open_heap(&mut self, _: &mut Log) -> Result<(), Error> { Ok(()) }
    pub(crate) fn strategy(&self) -> Strategy { Strategy::Data }
    pub(crate) fn begin_step(&mut self, _: bool, _: &mut Log) {}
    pub(crate) fn synchronise(&mut self) -> Result<(), Reason> { Ok(()) }
    pub(crate) fn flush(&mut self) -> Result<(), Error> { Ok(()) }
    pub(crate) fn check_symbols(&self) -> Result<(), Error> { Ok(()) }
    pub(crate) fn bytes(&self) -> (usize, usize) { (0, 0) }
    pub(crate) fn free(&mut self, _: Vec<DeadCode>, _: &mut Log) -> Vec<Arc<[SiteId]>> { vec![] }
    pub(crate) fn commit(&mut self, _: bool, _: impl FnMut(Updated)) {}

    pub(crate) fn describe(&self, _: Location) -> (&Source, usize, u32) { unreachable!() }
    pub(crate) fn holds_all(&self, _: Location, _: Known) -> bool { unreachable!() }
    pub(crate) fn has_room(&self, _: Location, _: &Record) -> Result<(), Reason> { unreachable!() }
    pub(crate) fn calls_directly(&self, _: Location, _: &Record) -> bool { unreachable!() }
    pub(crate) fn has_callee(&self, _: Location) -> bool { unreachable!() }
    pub(crate) fn is_inline(&self, _: Location, _: &Record) -> Result<(), Reason> { unreachable!() }
    pub(crate) fn awaits_routine(&self, _: Location) -> bool { unreachable!() }
    pub(crate) fn has_fallback(&self, _: Location) -> bool { unreachable!() }
    pub(crate) fn skip_to_fallback(&mut self, _: Location, _: u32) { unreachable!() }
    pub(crate) fn prices(&self, _: Location, _: Prices, _: bool) -> Prices { unreachable!() }
    pub(crate) fn plan(&mut self, _: Location, _: Goal, _: Known, _: Readers) -> Result<(), Reason> { unreachable!() }
    pub(crate) fn verify(&self, _: Location, _: Known) { unreachable!() }
}

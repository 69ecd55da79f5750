//! What stands in for `code` in a build without the native part, where every site is a cell.

use std::sync::Arc;

use crate::error::Error;
use crate::grace::{DeadCode, Grace};
use crate::model::{Cases, Location, Place, Reason, Record, SiteId, Source, Strategy};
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

pub(crate) struct Code;

#[derive(Default)]
pub(crate) struct Withdrawal {}

impl Withdrawal {
    pub(crate) fn keeping_stubs() -> Self {
        Self {}
    }
}

type Opened = Result<(Code, Vec<(Strategy, String)>), Error>;

#[rustfmt::skip]
impl Code {
    pub(crate) fn open(settings: &Settings, _: bool, _: bool, _: Stats, log: &mut Log) -> Opened {
        let fallbacks = match settings.strategy {
            Strategy::Auto => [Strategy::Dual, Strategy::Protect].map(|it| (it, WHY.into())).into(),
            Strategy::Data => Vec::new(),
            strategy => return Err(Error::Unavailable { strategy, reason: WHY.into() }),
        };
        log.note_fallbacks(&fallbacks, Strategy::Data);
        Ok((Self, fallbacks))
    }

    pub(crate) fn strategy(&self) -> Strategy { Strategy::Data }
    pub(crate) fn begin_step(&mut self, _: bool, _: &mut Log) {}
    pub(crate) fn synchronise(&mut self) -> Result<(), Reason> { Ok(()) }
    pub(crate) fn flush(&mut self) -> Result<(), Error> { Ok(()) }
    pub(crate) fn check_symbols(&self) -> Result<(), Error> { Ok(()) }
    pub(crate) fn bytes(&self) -> (usize, usize) { (0, 0) }
    pub(crate) fn free(&mut self, _: Vec<DeadCode>, _: &mut Log) -> Vec<Arc<[SiteId]>> { vec![] }
    pub(crate) fn commit(&mut self, _: Withdrawal, _: &mut Grace) -> Vec<(SiteId, Reason)> { vec![] }

    pub(crate) fn describe(&self, _: Location) -> (&Source, usize) { unreachable!() }
    pub(crate) fn holds(&self, _: Location, _: Cases) -> bool { unreachable!() }
    pub(crate) fn has_lost_stub(&self, _: Location) -> bool { unreachable!() }
    pub(crate) fn has_fallback(&self, _: Location) -> bool { unreachable!() }
    pub(crate) fn let_pass(&mut self, _: Location, _: u32) { unreachable!() }
    pub(crate) fn has_gate(&self, _: Location) -> bool { unreachable!() }
    pub(crate) fn price(&self, _: Location) -> u16 { unreachable!() }
    pub(crate) fn misses_worth(&self, _: Location, _: u64) -> u64 { unreachable!() }
    pub(crate) fn hits(&self, _: Location, _: &Record) -> bool { unreachable!() }
    pub(crate) fn is_inline(&self, _: Location, _: &Record) -> bool { unreachable!() }
    pub(crate) fn publish(&mut self, _: Location, _: Cases, _: &mut Grace, _: impl FnMut(&Record, Place)) -> Result<(), Reason> { unreachable!() }
    pub(crate) fn withdraw(&mut self, _: Location, _: Cases, _: impl Fn(&Record) -> Option<Record>, _: &mut Withdrawal, _: &mut Grace) { unreachable!() }
    pub(crate) fn reopen_slot(&mut self, _: Location, _: usize, _: Cases, _: &Grace) -> Result<bool, Reason> { unreachable!() }
    pub(crate) fn verify(&mut self, _: Location, _: Cases) { unreachable!() }
}

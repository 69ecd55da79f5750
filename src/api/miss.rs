//! A miss, from start to end. Machine code, cells and a VM's own slow path all come here.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use super::request::{Operands, SiteOf};
use super::{Access, Cache, Call, Host, Lookup, Mode};
use crate::case::{
    Answer, Case, CaseKind, Done, Guard, Key, Kind, Memory, Objects, Reason, Record, Selector,
};
use crate::engine::{Engine, Found, Miss, each_counted};
use crate::os::{SavedErrno, fork};
use crate::site::{Pace, Row, Site, SiteId, Ticket, Turn};
use crate::slab::Number;
use crate::sync::AtomicU64;
use crate::trace::Phase;

/// All that a miss has read of its site and its receiver, without the lock.
pub(super) struct Reading<'a> {
    pub(super) miss: Miss,
    /// The site's case for this access, or null. It is valid until the host or the engine runs.
    pub(super) row_case: *const Record,
    /// The receiver's address, or 0 if it is no object.
    pub(super) object: u64,
    pub(super) operands: Operands<'a>,
    pub(super) ticket: Ticket,
}

impl<H: Host<M>, M: Mode> Cache<H, M> {
    /// Does the access of a site whose own test has failed. Most such accesses have nothing to learn and
    /// nothing to report, so this is all that they run.
    ///
    /// # Safety
    /// As `read_site`, and the site is not removed before the host runs.
    #[cfg_attr(optimised, inline(always))]
    pub(super) unsafe fn serve<const IS_CELL: bool>(
        &self,
        site: Site,
        operands: Operands<'_>,
    ) -> Answer {
        let Site { id, kind, name, position, .. } = site;
        // Code that lacks no case has tried them all. Then the row can only spare a lookup, which a site
        // that waits seldom makes.
        let has_tried_all = !IS_CELL && !site.pace().lacks_code;
        // SAFETY: the caller's promises are those of `read_site`.
        let read = std::convert::identity(
            #[inline(always)]
            |row: *const Row| unsafe { self.read_site(Site { row, ..site }, operands) },
        );
        let (row_case, object) = match has_tried_all && site.pace().wait != 0 || site.row.is_null()
        {
            true => (std::ptr::null(), 0),
            false => {
                let Reading { row_case, object, .. } = read(site.row);
                (row_case, object)
            }
        };
        let tries = self.tries(&site, row_case, || read(std::ptr::null()).miss.selector());
        let is_quiet = !tries && !site.pace().reports_all && !self.inner.is_watched;
        // For a cell, a case in the row is a hit, and is neither timed nor logged. One that declines has
        // changed nothing, so it may run again. Shared code may be shut until a grace period ends.
        if !row_case.is_null() && (IS_CELL || is_quiet && (M::SHARED || !has_tried_all)) {
            let (objects, operands) = (self.objects(Memory::Atomic), operands.at(kind, name));
            // SAFETY: a row's case is right for what it matches.
            let answer = unsafe { self.run::<true>(objects, kind, row_case, object, operands) };
            if let Some(answer) = answer {
                if IS_CELL && self.inner.counts_slow_hits {
                    self.count_hit(id, site.pace(), answer.case);
                }
                return answer;
            }
        }
        if !is_quiet {
            std::hint::cold_path();
            // SAFETY: the site is still there.
            return unsafe { self.miss_in_full(id, operands, tries) };
        }
        let (is_cell, operands) = (IS_CELL, operands.at(kind, name));
        self.leave_to_host(&Access { site: SiteOf::Known(id), position, kind, is_cell, operands })
    }

    /// Counts a cell's hit, if it was a slow one.
    #[cold]
    pub(super) fn count_hit(&self, site: SiteId, pace: Pace, case: Option<CaseKind>) {
        if pace.uses_table || case == Some(CaseKind::Accessor) {
            let add_one = |count: &AtomicU64| count.fetch_add(1, Ordering::Relaxed);
            // A whole step could release a word that this access is about to return.
            let _no_fork = M::SHARED.then(fork::enter);
            let count = |engine: &mut Engine| engine.sites.counter(site).map(add_one);
            Self::contained(|| M::locked(&self.inner.engine, count));
        }
    }

    /// A miss that has something to learn or to report. It reads its site again, so that `serve` need not
    /// keep that in memory for it.
    ///
    /// # Safety
    /// As `serve`.
    #[inline(never)]
    unsafe fn miss_in_full(&self, site: SiteId, operands: Operands<'_>, tries: bool) -> Answer {
        let site = Self::contained(|| {
            self.inner.directory.at(site.position()).expect("a site that is running")
        });
        // SAFETY: the site has just been read.
        unsafe { self.handle_miss(&self.read_site(site, operands), tries) }
    }

    /// Reads the receiver's map, and looks for its case in the site's row.
    ///
    /// # Safety
    /// `site` has just been read from the directory, by a thread that may run sites. Its name and the
    /// operands are words that the host can act on.
    #[cfg_attr(optimised, inline(always))]
    pub(super) unsafe fn read_site<'a>(&self, site: Site, operands: Operands<'a>) -> Reading<'a> {
        // Before the map is read, since an invalidation may overtake that.
        let (ticket, objects) = (self.inner.directory.ticket(), self.objects(Memory::Atomic));
        // SAFETY: the layout describes the VM's receivers.
        let (object, map) =
            unsafe { objects.subject(site.kind.guard(), operands.receiver) }.unzip();
        let miss = Miss::new(objects.layout, site, map, operands.key);
        let object: u64 = object.unwrap_or(0);
        // A case whose second guard fails counts as none, so that the host is asked for another. There is no
        // closure here, since a large program would not inline it.
        // SAFETY: this thread has passed no safepoint since it read the row's address.
        let row_case: *const Record = unsafe {
            if let (Some(row), Some(wanted)) = (site.row.as_ref(), miss.selector())
                && let Some(case) = row.find(&wanted)
                && objects.admits(case, object)
            {
                case
            } else {
                std::ptr::null()
            }
        };
        Reading { miss, row_case, object, operands: operands.at(site.kind, site.name), ticket }
    }

    /// Learns what is to be learnt from a miss, and does its access. The lock is taken at most once for
    /// that, and is never held while the host runs. `tries` is what [`tries`](Self::tries) has said.
    ///
    /// # Safety
    /// `reading` is fresh from `read_site`.
    #[cfg_attr(optimised, inline(always))]
    pub(super) unsafe fn handle_miss(&self, reading: &Reading<'_>, tries: bool) -> Answer {
        let Reading { ref miss, mut row_case, object, operands, ticket } = *reading;
        let Site { id: site, position, kind, .. } = miss.site;
        let pace = miss.site.pace();
        // A C++ exception from a C host may pass through here. If it found anything to drop, even an empty
        // timer, a program with its own copy of the unwinder would abort. So for that host these stay unset.
        let (_miss_timer, _handler_timer);
        if !H::IS_FOREIGN {
            _miss_timer = self.inner.stats.time(Phase::Miss);
        }

        // 1. Learn, if it is the site's turn.
        let is_attempt = tries && (row_case.is_null() || pace.lacks_code);
        let mut copy: Option<Record>;
        if is_attempt || pace.reports_all || self.inner.tracer.is_listening() {
            // SAFETY: nothing has run since the row was read. A sink may free the record, so this is a copy.
            copy = unsafe { row_case.as_ref() }.copied();
            Self::contained(|| match &copy {
                None if is_attempt => self.look_up(reading, &mut copy),
                known => self.republish_or_skip(miss, known.as_ref(), is_attempt),
            });
            // The host may have invalidated meanwhile, and so have freed what the copy holds.
            let usable = copy.as_ref().filter(|_| self.inner.directory.ticket() == ticket);
            row_case = usable.map_or(std::ptr::null(), std::ptr::from_ref);
        }

        // 2. Do the access by the site's case.
        let objects = self.objects(Memory::Atomic);
        if !row_case.is_null()
            // SAFETY: the record is the host's own answer for this map, and was not stale as the miss began.
            && let Some(answer) = unsafe { self.run::<true>(objects, kind, row_case, object, operands) }
        {
            return answer;
        }

        // 3. With no case, or if one of its checks has failed, leave the whole access to the host.
        if !H::IS_FOREIGN {
            _handler_timer = self.inner.stats.time(Phase::Handler);
        }
        let (site, is_cell) = (SiteOf::Known(site), miss.site.is_cell());
        self.leave_to_host(&Access { site, position, kind, is_cell, operands })
    }

    #[inline(always)]
    pub(super) fn leave_to_host(&self, access: &Access<'_>) -> Answer {
        match access.kind.is_call() {
            true => Answer::calling(self.host().resolve(self, access)),
            false => Answer::of(self.host().perform(self, access)),
        }
    }

    /// Whether the site has something to learn from this miss, and is to try. If its row has the case, its
    /// code may still lack that. Only a megamorphic site asks what is `wanted`, for its filter.
    #[inline(always)]
    pub(super) fn tries(
        &self,
        site: &Site,
        row_case: *const Record,
        wanted: impl FnOnce() -> Option<Selector>,
    ) -> bool {
        let pace = site.pace();
        let draw = || match M::SHARED {
            true => draw_turn_of_this_thread(site.id),
            false => self.inner.directory.draw_turn(site.id),
        };
        // Objects that are each used once, at several sites, must not pass for ones that come again.
        let admits = |case: Selector| {
            self.inner.filter.admits(&Selector { site: site.id.table_key(), ..case })
        };
        match row_case.is_null() {
            true => pace.tries(draw) && (!pace.uses_table || wanted().is_none_or(admits)),
            false => pace.lacks_code && pace.tries(draw),
        }
    }

    /// Asks the host for the case, and has the engine learn it. It is put in `usable` if it can serve this
    /// access.
    #[inline(never)]
    fn look_up(&self, reading: &Reading<'_>, usable: &mut Option<Record>) {
        let Reading { ref miss, object, operands: Operands { receiver, .. }, ticket, .. } =
            *reading;
        let (objects, has_given_site) = (self.objects(Memory::Atomic), Cell::new(false));
        let lookup = miss.map.map(|map| Lookup { miss, receiver, map, has_given_site });
        let case = match &lookup {
            Some(lookup) => {
                let _timer = self.inner.stats.time(Phase::Handler);
                let case = self.host().lookup(lookup);
                if lookup.has_given_site.get() { case } else { case.for_any_site() }
            }
            None => Case::uncacheable("the receiver has no map"),
        };
        let mut found = self.lower(miss, ticket, &case);
        if let Ok(record) = &found.record
            // SAFETY: the record is the host's own answer for this map.
            && !unsafe { objects.admits(record, object) }
        {
            found.record = Err(Reason::CheckFailed);
        }
        match (self.learn(&found), &lookup) {
            (Ok(()), _) => *usable = found.record.ok(),
            (Err(Reason::InvalidCase(why)), Some(lookup))
                if self.step(|engine| engine.flaws.insert((miss.site.kind, why))) =>
            {
                self.host().refused(lookup, &case, why)
            }
            _ => {}
        }
    }

    /// Checks and lowers the host's answer to a miss.
    #[inline]
    pub(super) fn lower<'a>(&self, &miss: &Miss, ticket: Ticket, case: &'a Case) -> Found<'a> {
        let record = miss.lower(self.objects(Memory::Atomic).layout, case, self.inner.may_add);
        Found { miss, ticket, case, record }
    }

    /// Has the engine learn a case. It succeeds if the record is right for this access.
    #[inline]
    pub(super) fn learn(&self, found: &Found<'_>) -> Result<(), Reason> {
        // An access that can never be cached takes no lock, once its site's wait is at its longest.
        if found.miss.site.pace().is_settled && !self.inner.tracer.is_listening() {
            found.record.as_ref().map_err(|&why| why)?;
        }
        self.teach(found, |engine, site| engine.learn(site, found))
    }

    /// As `tell_engine`, for a case. The host hears of its words first, since another thread may drop the case
    /// as soon as `keep` succeeds. It does not hear of a stale case, whose words may be dead already.
    #[inline]
    pub(super) fn teach(
        &self,
        found @ Found { miss, .. }: &Found<'_>,
        keep: impl FnOnce(&mut Engine, &Site) -> Result<(), Reason>,
    ) -> Result<(), Reason> {
        let (layout, host) = (&self.inner.layout, self.host());
        let is_fresh: bool = found.ticket == self.inner.directory.ticket();
        let held = found.record.as_ref().ok().filter(|_| is_fresh);
        let is_described: bool = self.inner.tracer.is_listening() && is_fresh;
        let map = miss.map.filter(|_| is_described && miss.site.kind.guard() == Guard::Map);
        let map_text = map.and_then(|map| {
            let _errno = SavedErrno::new();
            host.describe_map(map)
        });
        held.inspect(|record| each_counted(record, layout, |it| host.holds(miss.site.id, it)));
        let told = self.tell_engine(miss, |engine, site| {
            let kept = keep(engine, site);
            map_text.inspect(|text| engine.log.describe_map(text));
            kept
        });
        let kept = told.flatten();
        if let (Some(record), Err(_)) = (held, kept) {
            each_counted(record, layout, |it| host.releases(it));
        }
        kept
    }

    /// Tells the engine of a miss that needs no lookup. An attempt is then to give the site's code a case
    /// that its row has.
    #[inline(never)]
    pub(super) fn republish_or_skip(&self, miss: &Miss, known: Option<&Record>, is_attempt: bool) {
        _ = self.tell_engine(miss, |engine, site| match known {
            Some(record) if is_attempt => engine.republish(site, miss, record),
            _ => _ = engine.skip(miss, known),
        });
    }

    /// Takes the lock for a miss, and gives `tell` its site as it is then, unless that has gone meanwhile.
    #[inline]
    pub(super) fn tell_engine<T>(
        &self,
        miss: &Miss,
        tell: impl FnOnce(&mut Engine, &Site) -> T,
    ) -> Result<T, Reason> {
        let text = self.text_for_log(&miss.site, miss.key);
        self.step(|engine| {
            let site = engine.sites.get(miss.site.id).ok_or(Reason::Gone)?;
            text.into_iter().for_each(|text| engine.set_name(site.id, text));
            Ok(tell(engine, &site))
        })
    }

    /// What the log is to call a site that is asked for `key`, if anyone listens.
    #[inline]
    pub(super) fn text_for_log(&self, site: &Site, key: Key) -> Option<Arc<str>> {
        (self.inner.tracer.is_listening() && !site.is_nameless).then(|| {
            let _errno = SavedErrno::new();
            if let Key::Name(name) = key { self.host().name(name).into() } else { "[index]".into() }
        })
    }

    /// Does an access by `record`, with the host's part of it, unless one of its checks fails. Unless
    /// it `CALLS`, it gives an accessor's word.
    ///
    /// # Safety
    /// `record` is live, and right for a site of `kind`, and for `object` if it needs one. The host
    /// may free it, which a reference among the arguments would forbid.
    #[cfg_attr(optimised, inline(always))]
    pub(super) unsafe fn run<const CALLS: bool>(
        &self,
        objects: Objects<'_>,
        kind: Kind,
        record: *const Record,
        object: u64,
        operands @ Operands { receiver, key, value, .. }: Operands<'_>,
    ) -> Option<Answer> {
        // SAFETY: the record is live. It is not read once the host has run.
        let record = unsafe { &*record };
        let case = (CaseKind::of(record), record.tag);
        // SAFETY: the record is right for this kind of site, and for `object`.
        let answer = match unsafe { objects.execute(kind, record, object, key, value) }? {
            Done::Loaded(value) => Answer::of(value),
            Done::Stored => {
                self.host().write_barrier(receiver, value);
                Answer::of(value)
            }
            Done::Accessor(accessor) if CALLS => Answer::of(self.call(accessor, kind, operands)),
            Done::Accessor(accessor) => Answer::of(accessor),
            Done::Call(target) => Answer::calling(target),
        };
        Some(answer.by(case))
    }

    pub(super) fn call(&self, accessor: u64, kind: Kind, operands: Operands<'_>) -> u64 {
        self.host().call(self, &Call { accessor, kind, operands })
    }
}

/// In shared mode each thread has its own turns, so that a miss writes nothing that another thread reads.
/// Sites whose positions are a multiple of 1,024 apart share theirs.
#[inline(always)]
fn draw_turn_of_this_thread(site: SiteId) -> Turn {
    thread_local!(static TURNS: [Cell<u16>; 1024] = const { [const { Cell::new(0) }; 1024] });
    /// Threads that all began alike, and ended soon, would never reach a turn that tries.
    static FIRST_TURNS: AtomicU16 = AtomicU16::new(0);
    TURNS.with(|turns| {
        let last = &turns[site.position() % turns.len()];
        if last.get() == 0 {
            last.set(FIRST_TURNS.fetch_add(0x6a09, Ordering::Relaxed));
        }
        last.set(Turn(last.get()).next().0);
        Turn(last.get())
    })
}

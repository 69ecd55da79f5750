//! Deciding what a site's code is to hold. Nothing here writes to a site.

use super::Code;
use super::contents::{Contents, Inline, Rewrite, Stub};
use super::installed::Backing;
use super::placed_site::PlacedSite;
use crate::case::{Reason, Record, Steps};
use crate::native::emit::{self, Exit, HitPath, Reach, Route, Sort};
use crate::native::patch::Pool;
use crate::os::Strategy;
use crate::site::{Goal, Known, Location, Prices, Readers};
use crate::slab::{Number, StubIndex};
use crate::table::Probe;
use crate::trace::Phase;

impl Code {
    /// Plans for the site's code to hold nothing but what the site knows or, to publish, all of it. After
    /// an error the plan still takes out what is stale.
    pub(super) fn plan_site(
        &mut self,
        at: Location,
        goal: Goal,
        known: Known<'_>,
        readers: Readers,
    ) -> Result<(), Reason> {
        let old = *self.site(at).contents;
        let mut new = self.without_stale(at, known, readers);
        let is_needed = new != old;
        let filled = match goal {
            Goal::Publish if known.probe.is_some() || known.records().next().is_some() => {
                self.fill(at, &mut new, known, readers)
            }
            _ => Ok(()),
        };
        if new != old {
            self.changes.push(Rewrite { at, new, is_needed });
        }
        filled
    }

    /// The site's contents, less what the site no longer knows.
    fn without_stale(&self, at: Location, known: Known<'_>, readers: Readers) -> Contents {
        let site = self.site(at);
        let Contents { inline: old, stub, is_in_doubt, .. } = *site.contents;
        let still_valid = if site.is_routed(&old) {
            self.routed_inline(at, known).filter(|now| *now == old)
        } else if !old.has_case || known.records().any(|it| old.holds(it)) {
            old.has_case.then_some(old)
        } else {
            // The case may have been given a new record, by a collector or by `retarget`.
            let is_in_stub =
                |it: &Record| stub.is_some_and(|stub| self.stubs[stub].records.contains(it));
            let fits = |it: &&Record| {
                !is_in_stub(it) && site.body(&old).fits(&site.path.layout, it, site.start)
            };
            let mut heirs =
                known.records().filter(fits).map(|&operands| Inline { operands, ..old });
            heirs.find(|it| site.can_become(it, readers))
        };
        let inline = match still_valid.filter(|it| site.can_become(it, readers)) {
            // The bytes are unknown, so only closing the gate is safe.
            _ if is_in_doubt && readers != Readers::None => Inline::CLOSED,
            Some(valid) if !is_in_doubt => valid,
            _ if site.is_empty(&old) && !is_in_doubt => old,
            // The case has gone, or cannot be changed under other threads.
            _ => site.emptied(readers),
        };
        // Without its stub, a case that could now be inline misses once, and moves there.
        let has_made_room = !inline.has_case && old.has_case && readers == Readers::None;
        let is_good = |record: &Record| {
            known.records().any(|it| it == record)
                && !(has_made_room && site.body_for(record).is_some())
        };
        let is_current =
            |stub: &Stub| stub.probe == known.probe && stub.records.iter().all(is_good);
        let stub = stub.filter(|&stub| !is_in_doubt && is_current(&self.stubs[stub]));
        Contents { inline, stub, is_in_doubt: false, ..*site.contents }
    }

    /// Adds to `new` what it lacks: a routine for everything, or else a case inline and a stub for the rest.
    fn fill(
        &mut self,
        at: Location,
        new: &mut Contents,
        known: Known<'_>,
        readers: Readers,
    ) -> Result<(), Reason> {
        let site = self.site(at);
        let (old, stubs_are_used_up) = (*site.contents, self.own_stubs >= self.most_own_stubs);
        site.check_bytes()?;
        // A site that has a stub within the limit may have another.
        let is_over_limit = stubs_are_used_up && (old.stub.is_none() || old.is_over_limit);
        let may_route = is_over_limit || site.is_routed(&old.inline);
        if let Some(route) = site.route(known).filter(|_| may_route) {
            self.place_routine(at, route)?;
        }
        let routed = may_route.then(|| self.routed_inline(at, known)).flatten();

        let site = self.site(at);
        match routed {
            Some(routed) => {
                // Other threads may have to leave the old body first. Misses find the row meanwhile.
                let inline =
                    if site.can_become(&routed, readers) { routed } else { Inline::CLOSED };
                *new = Contents { inline, stub: None, is_over_limit: inline != routed, ..*new };
                return Ok(());
            }
            None if site.is_empty(&new.inline) => {
                let is_uncounted = |it: &&Record| known.counter.is_none() || !it.op.is_accessor();
                let mut fitting = known.records().filter(is_uncounted).filter_map(|&operands| {
                    Some(Inline { body: site.body_for(&operands)?, operands, has_case: true })
                });
                // It goes into `new` at once, so that it is kept even if no stub can be built.
                new.inline = fitting.find(|it| site.can_become(it, readers)).unwrap_or(new.inline);
            }
            // The inline case stays, and the rest go in a stub.
            None => {}
        }
        let rest: Vec<Record> =
            known.records().filter(|it| !new.inline.holds(it)).copied().collect();
        let has_rest =
            |stub: &StubIndex| rest.iter().all(|it| self.stubs[*stub].records.contains(it));
        let stub = match new.stub.filter(has_rest) {
            _ if rest.is_empty() && known.probe.is_none() => None,
            Some(stub) => Some(stub),
            None => Some(self.build_stub(at, rest, known)?),
        };
        let (is_over_limit, has_had_stub) =
            (is_over_limit && stub.is_some(), old.has_had_stub || stub.is_some());
        *new = Contents { stub, is_over_limit, has_had_stub, ..*new };
        Ok(())
    }

    /// No thread can reach the stub yet.
    fn build_stub(
        &mut self,
        at: Location,
        records: Vec<Record>,
        Known { probe, counter, .. }: Known<'_>,
    ) -> Result<StubIndex, Reason> {
        let _timer = self.time(Phase::StubBuilding);
        let site = self.site(at);
        let exits =
            site.exits(self.heap.as_ref().ok_or(Reason::Gone)?.patcher.region().range(), counter);
        let (code, suffix) = match &probe {
            Some(probe) => (emit::megamorphic(site.path, probe, &exits), " (megamorphic)"),
            None => (emit::polymorphic(site.path, &records, &exits), " (stub)"),
        };
        let name = site.function.site_label(at.index as usize, suffix);
        let heap = self.heap.as_mut().ok_or(Reason::Gone)?;
        let block = heap.place(Pool::Stubs, code.finish().or(Err(Reason::OutOfRange))?, name)?;
        self.own_stubs += 1;
        Ok(self.stubs.insert(Stub { block, records, probe }))
    }

    /// The address of the routine for `route`, if the site's template has one yet.
    fn routine(&self, at: Location, route: Route) -> Option<usize> {
        let routines = self.routines.get(&self.site_code(at).1.stencil)?;
        routines.iter().find(|(its, _)| *its == route).map(|(_, code)| code.start)
    }

    /// Does nothing if the site's template has that routine already.
    fn place_routine(&mut self, at: Location, route: Route) -> Result<(), Reason> {
        if self.routine(at, route).is_none() {
            let _timer = self.time(Phase::StubBuilding);
            let stencil = &self.stencils[self.site_code(at).1.stencil];
            let heap = self.heap.as_mut().ok_or(Reason::Gone)?;
            let code = stencil.place_routine(route, heap)?;
            self.routines.entry(stencil.index).or_default().push((route, code));
        }
        Ok(())
    }

    /// What the site's bytes are if it is routed, provided that it can be, and that its routine is there.
    fn routed_inline(&self, at: Location, known: Known<'_>) -> Option<Inline> {
        let site = self.site(at);
        let route = site.route(known)?;
        let column = known.probe.map_or(0, |probe| u64::from(probe.column.0));
        let word = column << 32 | self.id(at).position() as u64;
        let operands = Record { word, target: self.routine(at, route)?, ..Record::NONE };
        Some(Inline { body: site.routed_body(route.returns_on_miss)?, operands, has_case: false })
    }

    /// Whether all that the site knows hits in its code.
    pub(crate) fn holds_all(&self, at: Location, known: Known<'_>) -> bool {
        let site = self.site(at);
        let (inline, stub) = (site.contents.inline, site.contents.stub.map(|it| &self.stubs[it]));
        let in_stub = |record: &Record| stub.is_some_and(|stub| stub.records.contains(record));
        let has_list = || known.records().all(|it| inline.holds(it) || in_stub(it));
        site.is_routed(&inline) || known.probe == stub.and_then(|it| it.probe) && has_list()
    }

    /// Whether the site has closed its gate in order to be routed.
    pub(crate) fn awaits_routine(&self, at: Location) -> bool {
        let contents = self.site(at).contents;
        contents.inline.body == HitPath::CLOSED && contents.stub.is_none() && contents.is_over_limit
    }

    /// Says why, if the site's own bytes could never hold `record`.
    pub(crate) fn has_room(&self, at: Location, record: &Record) -> Result<(), Reason> {
        let site = self.site(at);
        let as_object = Record { map: site.path.layout.map.none, ..*record };
        match site.body_for(record) {
            Some(_) => Ok(()),
            None if site.body_for(&as_object).is_some() => Err(Reason::Immediate),
            None => Err(record.why_no_room(site.path.form.kind)),
        }
    }

    pub(crate) fn calls_directly(&self, at: Location, accessor: &Record) -> bool {
        matches!(self.site(at).path.form.steps_of(accessor.op), Steps::DirectAccessor)
    }

    pub(crate) fn has_callee(&self, at: Location) -> bool {
        self.site(at).path.form.has_callee
    }

    /// Says why, if the site's own bytes have room for `record` but do not hold it.
    pub(crate) fn is_inline(&self, at: Location, record: &Record) -> Result<(), Reason> {
        let site = self.site(at);
        match site.contents.inline.holds(record) {
            true => Ok(()),
            false if site.is_empty(&site.contents.inline) => Err(Reason::InlineInUse),
            false => Err(Reason::InlineTaken),
        }
    }

    /// What the site's setbacks cost. They cost as much as those `of_data`, unless learning `writes_code`.
    pub(crate) fn prices(&self, at: Location, of_data: Prices, writes_code: bool) -> Prices {
        let site = self.site(at);
        let loss = match (&site.function.memory.backing, self.strategy()) {
            _ if !writes_code => of_data.loss,
            (Backing::Heap(_), Strategy::Dual) if site.path.is_shared => 8,
            (Backing::Heap(_), Strategy::Dual) if site.contents.has_had_stub => 7,
            (Backing::Heap(_), Strategy::Dual) => 5,
            // For all that we know, a VM's writer changes protections too.
            _ => 11,
        };
        // A slow access through a fallback wastes about an eighth of the time of one through a thunk.
        let more = if site.exit == Exit::Fallback { 3 } else { 0 };
        Prices { loss: loss + more, failure: of_data.failure + more }
    }

    /// Checks that the site's bytes are as recorded, and hold nothing that the site does not know.
    pub(crate) fn verify(&self, at: Location, known: Known<'_>) {
        let site = self.site(at);
        let is_current = self.without_stale(at, known, Readers::None) == *site.contents;
        assert!(is_current, "site {} is stale", self.id(at));
        // The VM may have unmapped its own code as soon as it was freed.
        assert!(site.function.is_retired || site.check_bytes().is_ok());
    }
}

impl PlacedSite<'_> {
    /// Whether the site's bytes can be changed to `new` while such threads run them (rule 3).
    fn can_become(&self, new: &Inline, readers: Readers) -> bool {
        let old = &self.contents.inline;
        let matches_old = |operands: Record| new.body == old.body && operands == old.operands;
        if readers == Readers::None || new == old {
            true
        } else if self.contents.is_in_doubt {
            false
        } else if old.body == HitPath::CLOSED {
            // No thread is behind a closed gate once its grace period has ended.
            readers == Readers::Running
        } else if self.is_empty(old) {
            // After the grace period any operands will do. Before it only the map may change, since a
            // thread that is paused after the old check will still use them.
            let has_same_operands = matches_old(Record { map: old.operands.map, ..new.operands });
            new.body == old.body && readers == Readers::Running || has_same_operands
        } else {
            // A live body may change only its call's target.
            self.body(old).can_retarget()
                && matches_old(Record { target: old.operands.target, ..new.operands })
        }
    }

    /// What is left once the body is taken back. The usual body only loses its map.
    fn emptied(&self, readers: Readers) -> Inline {
        let (old, empty) = (self.contents.inline, self.stencil.fresh.inline);
        let operands = Record { map: empty.operands.map, ..old.operands };
        match readers {
            _ if old.body == empty.body => Inline { operands, ..empty },
            Readers::None => empty,
            Readers::Running | Readers::InOldCase => Inline::CLOSED,
        }
    }

    fn routed_body(&self, returns_on_miss: bool) -> Option<usize> {
        self.path.bodies.iter().position(|body| body.sort == Sort::Routed { returns_on_miss })
    }

    /// What a routine would have to be for, if the site can call one and needs more than its own bytes.
    fn route(&self, known: Known<'_>) -> Option<Route> {
        let form = &self.path.form;
        let returns_on_miss =
            self.exit != Exit::Handler || form.is_tail || !form.barrier_code().is_empty();
        let table = known.probe.map(Probe::for_any_name);
        let route = Route { base_of_rows: known.base_of_rows?, table, returns_on_miss };
        let can_call =
            self.function.reach == Reach::Near && self.routed_body(returns_on_miss).is_some();
        (can_call && !known.is_at_most_one(|it| self.body_for(it).is_some())).then_some(route)
    }
}

//! Sharing a routine among sites, once enough of them have stubs of their own.

use std::collections::hash_map::Entry;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::contents::Routed;
use super::heap::CodeHeap;
use super::stencil::{Stencil, StencilIndex};
use crate::model::{Cases, Number, Packed, Probe, Reason, Record, Route, SiteId};
use crate::stub::Rows;
use crate::trace::Phase;

const PER_PAGE: usize = 64;

/// Routes lie side by side, so that thousands of them take few pages. A `Vec` is never resized here,
/// and unlike a `Box` lets code keep pointers into it while it is moved.
struct Page {
    routes: Vec<Route>,
    places: Vec<[Record; Route::PLACES]>,
}

pub(super) struct Routines {
    /// For each stencil: that for lists, and one for the levels of each table.
    placed: FxHashMap<(StencilIndex, Option<usize>), Range<usize>>,
    /// For the levels of each table, the name of each row that a routed site has.
    names: FxHashMap<usize, Vec<u64>>,
    pages: Vec<Page>,
    free: Vec<usize>,
    pub(super) own_stubs: usize,
    most_own_stubs: usize,
}

impl Routines {
    pub(super) fn new(most_own_stubs: usize) -> Self {
        let (placed, names, pages, free) = Default::default();
        Self { placed, names, pages, free, own_stubs: 0, most_own_stubs }
    }

    pub(super) fn are_wanted(&self) -> bool {
        self.own_stubs >= self.most_own_stubs
    }

    /// What `site` needs in order to call a routine, unless it has too many cases or its name has no
    /// row.
    pub(super) fn route(
        &mut self,
        (site, stencil): (SiteId, &Stencil),
        cases: Cases<'_>,
        heap: &mut CodeHeap,
    ) -> Result<Option<Routed>, Reason> {
        let _timer = heap.stats.time(Phase::StubBuilding);
        let site = site.position() as u64;
        if let Some(probe) = cases.probe() {
            let Some(row) = probe.row_number else { return Ok(None) };
            let rows = self.name_row(probe, row as usize);
            let routine = self.routine(stencil, Some(rows), heap)?;
            return Ok(Some(Routed { routine, word: site << 32 | u64::from(row), route: None }));
        }
        let (layout, records) =
            (&stencil.path.layout, cases.records().copied().collect::<Vec<_>>());
        let Some((factor, places)) = Route::arrange(layout, &records) else { return Ok(None) };
        let routine = self.routine(stencil, None, heap)?;
        let empty = layout.empty_word(stencil.path.form.kind).unwrap_or(Packed(0));
        let words = places.map(|record| record.packed().unwrap_or(empty).0);
        let (number, word) = self.keep(Route { site, factor, records: 0, words }, places);
        Ok(Some(Routed { routine, word, route: Some(number) }))
    }

    /// Only an exclusive cache has routes, so no thread is reading this one.
    pub(super) fn free(&mut self, routed: Routed) {
        self.free.extend(routed.route);
    }

    /// Gives the route's number and its address.
    fn keep(&mut self, route: Route, places: [Record; Route::PLACES]) -> (usize, u64) {
        let number = self.free.pop().unwrap_or_else(|| {
            let first = self.pages.len() * PER_PAGE;
            self.pages.push(Page { routes: vec![route; PER_PAGE], places: vec![places; PER_PAGE] });
            self.free.extend((first + 1..first + PER_PAGE).rev());
            first
        });
        let (page, at) = (&mut self.pages[number / PER_PAGE], number % PER_PAGE);
        page.places[at] = places;
        page.routes[at] = Route { records: page.places[at].as_ptr() as usize, ..route };
        (number, std::ptr::from_ref(&page.routes[at]) as u64)
    }

    /// A name that moves, or a row that passes to another, takes its sites off the routine first.
    fn name_row(&mut self, probe: Probe, row: usize) -> Rows {
        let names = self.names.entry(probe.levels).or_insert_with(|| vec![0; 1 << probe.bits]);
        names[row] = probe.name.0;
        let first = probe.row.map(|address| address - row * Probe::BUCKET_SIZE);
        Rows { probe: Probe { row: first, ..probe }, names: names.as_ptr() as usize }
    }

    fn routine(
        &mut self,
        stencil: &Stencil,
        table: Option<Rows>,
        heap: &mut CodeHeap,
    ) -> Result<Range<usize>, Reason> {
        match self.placed.entry((stencil.index, table.map(|rows| rows.probe.levels))) {
            Entry::Occupied(placed) => Ok(placed.get().clone()),
            Entry::Vacant(new) => {
                Ok(new.insert((stencil.place_routine)(stencil, table, heap)?).clone())
            }
        }
    }

    pub(super) fn heap_bytes(&self) -> usize {
        let pages = self.pages.iter().map(|it| size_of_val(&*it.routes) + size_of_val(&*it.places));
        pages.chain(self.names.values().map(|names| size_of_val(&**names))).sum()
    }
}

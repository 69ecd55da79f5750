//! All of a cache's machine code: giving functions an address, and taking it away.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::contents::{Contents, Rewrite, Stub};
use super::fields::LiveFields;
use super::heap::CodeHeap;
use super::installed::{Backing, Installed, Labels, Placement, SiteCode};
use super::placed_site::PlacedSite;
use super::stencil::{StencilIndex, Stencils};
use super::{Draft, DraftSite, Function, Settings, Stencil};
use crate::case::Reason;
use crate::error::Error;
use crate::native::asm::{Assembled, Frame, TRAP};
use crate::native::emit::{Exit, Form, Handler, Reach, Route};
use crate::native::patch::{Pool, Write, Writer};
use crate::native::symbols::{Symbol, Symbols};
use crate::os::{Choice, Strategy, fork};
use crate::site::{DeadCode, Goal, Known, Location, Readers, SiteId, Source, Updated};
use crate::slab::{ContentsIndex, FunctionIndex, Serial, Slab, StubIndex};
use crate::trace::{EventKind, Log, Phase, Stats, Timer};

#[derive(Default)]
pub(crate) struct Code {
    /// `None` until it is opened, and under `Strategy::Data`.
    pub(super) heap: Option<CodeHeap>,
    unopened: Option<Unopened>,
    /// Set as the heap is opened. The cache's handle reads it without the lock.
    pub(crate) choice: Arc<OnceLock<Choice>>,
    pub(super) stencils: Stencils,
    pub(super) functions: Slab<FunctionIndex, Installed>,
    by_address: BTreeMap<usize, FunctionIndex>,
    contents: Slab<ContentsIndex, Contents>,
    /// Those that sites lead to, and those that a thread may still be in.
    pub(super) stubs: Slab<StubIndex, Stub>,
    /// How many sites have a stub. Past the most, sites are routed.
    pub(super) own_stubs: usize,
    pub(super) most_own_stubs: usize,
    pub(super) routines: FxHashMap<StencilIndex, Vec<(Route, Range<usize>)>>,
    /// What has been planned, and not yet committed.
    pub(super) changes: SmallVec<[Rewrite; 1]>,
    /// `None` until the first function.
    pub(super) operations: Option<&'static Operations>,
    forks: u64,
}

type Plan = fn(&mut Code, Location, Goal, Known<'_>, Readers) -> Result<(), Reason>;
type Commit = fn(&mut Code, bool, &mut dyn FnMut(Updated));
type Free = fn(&mut Code, Vec<DeadCode>, &mut Log) -> Vec<Arc<[SiteId]>>;

/// `operations.rs` says why these are pointers.
pub(super) struct Operations {
    pub(super) plan: Plan,
    pub(super) commit: Commit,
    pub(super) free: Free,
}

/// What a heap is to be opened with.
struct Unopened {
    settings: Settings,
    shared: bool,
    stats: Stats,
}

/// Where a function's bytes come from.
pub(crate) enum Origin {
    /// They are copied into the heap.
    Assembled(Assembled),
    /// They stay in the VM's memory. Whoever makes this keeps the promises of `Cache::attach`.
    Attached(Range<usize>, Box<dyn Writer>),
}

impl Code {
    /// The heap is left for its first use, unless an error of the settings has to be reported now.
    pub(crate) fn new(
        settings: Settings,
        shared: bool,
        stats: Stats,
        log: &mut Log,
    ) -> Result<Self, Error> {
        // Only a strategy or a tool that is asked for by name can be refused.
        let opens_now = settings.strategy != Strategy::Auto || settings.symbols != Symbols::new();
        let mut code = Self {
            most_own_stubs: settings.own_stubs,
            unopened: Some(Unopened { settings, shared, stats }),
            ..Self::default()
        };
        if opens_now {
            code.open_heap(log)?;
        }
        Ok(code)
    }

    /// Chooses a strategy and maps its memory, unless that has been done. Once `new` has succeeded,
    /// this does too.
    pub(crate) fn open_heap(&mut self, log: &mut Log) -> Result<(), Error> {
        let Some(Unopened { settings, shared, stats }) = self.unopened.take() else {
            return Ok(());
        };
        let mut passed_over = Vec::new();
        self.heap = CodeHeap::open(&settings, shared, stats, &mut passed_over)?;
        self.forks = fork::generation();
        let strategy = self.strategy();
        log.note_fallbacks(self.choice.get_or_init(|| Choice { strategy, passed_over }));
        Ok(())
    }

    pub(crate) fn strategy(&self) -> Strategy {
        self.heap.as_ref().map_or(Strategy::Data, |heap| heap.patcher.region().strategy())
    }

    /// Hears whether other threads may be running the code, and logs what a fork has done to it.
    pub(crate) fn begin_step(&mut self, others_may_run: bool, log: &mut Log) {
        let Some(CodeHeap { patcher, .. }) = &mut self.heap else { return };
        patcher.live = others_may_run;
        if std::mem::replace(&mut self.forks, fork::generation()) != self.forks
            && let Some((to, reason)) = patcher.region().fallback()
        {
            let reason = format!("after fork, {}", reason.detail().unwrap_or_default()).into();
            log.note(|| EventKind::Fallback { from: Strategy::Dual, to, reason });
        }
    }

    pub(super) fn write(&mut self, to: FunctionIndex, writes: &[Write]) -> Result<(), Reason> {
        self.functions[to].memory.write(self.heap.as_mut().ok_or(Reason::Gone)?, writes)
    }

    pub(crate) fn synchronise(&mut self) -> Result<(), Reason> {
        self.heap.as_mut().map_or(Ok(()), CodeHeap::synchronise)
    }

    pub(super) fn time(&self, phase: Phase) -> Option<Timer> {
        self.heap.as_ref()?.stats.time(phase)
    }

    pub(crate) fn wants_names(&self) -> bool {
        self.heap.as_ref().is_some_and(|heap| heap.symbols.wants_names())
    }

    /// Reports what a profiler's file has lost.
    pub(crate) fn flush(&mut self) -> Result<(), Error> {
        let failure = self.heap.as_mut().and_then(|heap| heap.symbols.failure.take());
        failure.map_or(Ok(()), |failure| Err(failure.into()))
    }

    pub(crate) fn check_symbols(&self) -> Result<(), Error> {
        let Some(CodeHeap { symbols, patcher, .. }) = &self.heap else { return Ok(()) };
        Ok(symbols.check(patcher.region().is_anonymous())?)
    }

    /// The bytes of code, and of bookkeeping.
    pub(crate) fn bytes(&self) -> (usize, usize) {
        let code = self.heap.as_ref().map_or(0, |heap| heap.patcher.allocated_bytes);
        let sites =
            self.contents.heap_bytes(|_| 0) + self.stubs.heap_bytes(|it| size_of_val(&*it.records));
        (code, self.functions.heap_bytes(Installed::heap_bytes) + sites)
    }

    pub(crate) fn stencil(
        &mut self,
        form: Form,
        handler: Handler,
        log: &mut Log,
    ) -> Result<Arc<Stencil>, Error> {
        self.open_heap(log)?;
        self.stencils.get_or_encode(form, handler, self.heap.as_mut())
    }

    pub(crate) fn next_function(&self) -> Option<FunctionIndex> {
        self.functions.has_room_for(1).then(|| self.functions.next())
    }

    /// Gives a function an address, and joins its `sites` to their entries.
    pub(crate) fn install(
        &mut self,
        origin: Origin,
        draft: &Draft,
        sites: Arc<[SiteId]>,
        log: &mut Log,
    ) -> Result<Function, Error> {
        self.open_heap(log)?;
        self.operations = Some(&Self::OPERATIONS);
        let (memory, entries, mut bytes, code) = self.reserve(origin, draft)?;
        let heap = self.heap.as_mut().ok_or(Error::NoExecutableMemory)?;
        let (index, range) = (self.functions.next(), memory.range.clone());
        let (reach, has_fallback) = (memory.reach(heap), draft.has_fallback());
        let mut function = Installed {
            handle: Function { index, serial: Serial::default(), range: range.clone(), sites },
            is_retired: false,
            reach,
            entry_size: draft.entry_size(reach, &self.stencils),
            memory,
            labels: Labels::new(draft),
            entries,
            sites: Box::default(),
            passes: draft.sites.iter().filter(|_| has_fallback).map(|_| 0.into()).collect(),
            fields: LiveFields::default(),
            in_order: Default::default(),
        };
        function.link(draft, &self.stencils, &mut bytes);

        let mut placed = Ok(());
        let parts: Vec<Range<usize>> = if let Some(code) = &code {
            placed = code.relocate(&mut bytes, range.start).map_err(Error::from);
            function.fields = LiveFields::new(code, &bytes);
            std::iter::once(0..bytes.len()).collect()
        } else {
            let hit = |at: &DraftSite| at.offset..at.offset + self.stencils[at.stencil].path.room;
            let tail = bytes.len() - draft.tail_size()..bytes.len();
            draft.sites.iter().map(hit).chain([tail]).collect()
        };
        let write =
            |at: Range<usize>| Write::Code { address: range.start + at.start, bytes: &bytes[at] };
        let writes: Vec<Write<'_>> = parts.into_iter().map(write).collect();
        let mut write_all =
            || function.memory.write(heap, &writes).and_then(|()| heap.synchronise());
        let placed = placed.and_then(|()| write_all().map_err(Error::NotPlaced));
        if placed.is_ok() && heap.symbols.wants_names() {
            let sites = function.site_symbols(&self.stencils);
            let entries: BTreeSet<usize> = draft.entries.iter().copied().collect();
            let functions = function.stretches().map(|(at, it)| Symbol {
                entry: entries.range(at.clone()).last().map_or(0, |entry| entry - at.start),
                ..Symbol::new(at, &it.function)
            });
            let frame = if code.is_some() { draft.frame } else { Frame::Unknown };
            heap.symbols.add(range.start, &bytes, frame, &functions.collect::<Vec<_>>(), sites);
        }
        self.functions.insert(function);
        // The VM may attach code where other code was, while that still waits to be freed.
        self.by_address.extract_if(range.clone(), |_, _| true).for_each(drop);
        self.by_address.insert(range.start, index);
        placed.inspect_err(|_| _ = self.free(vec![DeadCode::Function(index)], log))?;
        for (at, source) in self.functions[index].stretches() {
            log.note_code(source, range.start + at.start, at.len());
        }
        Ok(self.functions[index].handle.clone())
    }

    /// Checks `draft`. Gives the function's memory, the address of its entries, a copy of its bytes
    /// with room for those, and the rest of what was assembled.
    fn reserve(
        &mut self,
        origin: Origin,
        draft: &Draft,
    ) -> Result<(Placement, usize, Vec<u8>, Option<Assembled>), Error> {
        let heap = self.heap.as_mut().ok_or(Error::NoExecutableMemory);
        match origin {
            Origin::Assembled(mut code) => {
                let mut bytes = std::mem::take(&mut code.bytes);
                draft.check(&bytes, &code.fields, 0, &self.stencils)?;
                let entries = bytes.len().next_multiple_of(Reach::Near.entry_size());
                let entry_size = draft.entry_size(Reach::Near, &self.stencils);
                bytes.resize(entries + draft.sites.len() * entry_size, TRAP);
                let (pool, size) = (Pool::Functions(draft.frame), bytes.len());
                let block = heap?.allocate(pool, size, code.alignment).map_err(Error::NotPlaced)?;
                let start = block.range().start;
                let memory =
                    Placement { range: start..start + size, backing: Backing::Heap(block) };
                Ok((memory, start + entries, bytes, Some(code)))
            }
            Origin::Attached(range, writer) => {
                heap?;
                let problem = "the code has no room for the tail";
                let length = range.len().checked_sub(draft.tail_size());
                let length = length.ok_or(Error::InvalidSite { number: 0, problem })?;
                let (start, memory) =
                    (range.start, Placement { range, backing: Backing::Writer(writer) });
                let mut bytes = memory.bytes().to_vec();
                draft.check(&bytes[..length], &[], start, &self.stencils)?;
                bytes[length..].fill(TRAP);
                Ok((memory, (start + length).next_multiple_of(8), bytes, None))
            }
        }
    }

    /// The function that a handle names, unless it has been freed or is another cache's.
    pub(super) fn installed(&self, index: FunctionIndex, serial: Serial) -> Option<&Installed> {
        self.functions.get(index).filter(|it| it.handle.serial == serial && !it.is_retired)
    }

    pub(crate) fn resolve(&self, function: &Function) -> Result<FunctionIndex, Error> {
        self.installed(function.index, function.serial).map(|_| function.index).ok_or(Error::Gone)
    }

    pub(crate) fn retire(&mut self, function: FunctionIndex) -> DeadCode {
        self.functions[function].is_retired = true;
        DeadCode::Function(function)
    }

    /// Frees code that no thread can be in (rule 5), and gives each function's sites.
    pub(super) fn free_dead(&mut self, dead: Vec<DeadCode>, log: &mut Log) -> Vec<Arc<[SiteId]>> {
        let (mut blocks, mut sites) = (Vec::new(), Vec::new());
        let Some(heap) = &mut self.heap else { return sites };
        for dead in dead {
            match dead {
                DeadCode::Stub(stub) => blocks.push(self.stubs.remove(stub).block),
                DeadCode::Function(index) => {
                    let function = self.functions.remove(index);
                    if self.by_address.get(&function.memory.range.start) == Some(&index) {
                        self.by_address.remove(&function.memory.range.start);
                    }
                    let contents = function.sites.iter().filter_map(|it| it.contents);
                    contents.for_each(|it| _ = self.contents.remove(it));
                    sites.push(function.handle.sites);
                    match function.memory.backing {
                        Backing::Heap(block) => blocks.push(block),
                        Backing::Writer(_) => heap.symbols.remove(function.memory.range.start),
                    }
                }
            }
        }
        blocks.iter().for_each(|block| heap.symbols.remove(block.range().start));
        if let Some(address) = blocks.first().map(|block| block.range().start)
            && let Err(reason) = heap.patcher.free(blocks)
        {
            log.note(|| EventKind::Rewrite { address, failure: Some(reason) });
        }
        sites
    }

    pub(super) fn site_code(&self, at: Location) -> (&Installed, &SiteCode) {
        let function = &self.functions[at.function];
        (function, &function.sites[at.index as usize])
    }

    #[inline(always)]
    pub(super) fn site(&self, at: Location) -> PlacedSite<'_> {
        let (function, &SiteCode { offset, stencil, exit, contents }) = self.site_code(at);
        let stencil @ Stencil { path, .. } = &self.stencils[stencil];
        PlacedSite {
            function,
            stencil,
            path,
            stubs: &self.stubs,
            contents: contents.map_or(&stencil.fresh, |it| &self.contents[it]),
            start: function.memory.range.start + offset as usize,
            exit,
            entry: path.entry(function.reach, exit),
            entry_address: function.entries + at.index as usize * function.entry_size,
        }
    }

    pub(super) fn set_contents(&mut self, at: Location, new: Contents) {
        match &mut self.functions[at.function].sites[at.index as usize].contents {
            Some(index) => self.contents[*index] = new,
            none => *none = Some(self.contents.insert(new)),
        }
    }

    pub(super) fn id(&self, at: Location) -> SiteId {
        self.functions[at.function].handle.sites[at.index as usize]
    }

    /// The function that a site is in, the site's address, and how many more misses go to its fallback.
    pub(crate) fn describe(&self, at: Location) -> (&Source, usize, u32) {
        let (PlacedSite { function, start, .. }, index) = (self.site(at), at.index as usize);
        // The count goes below zero as it runs out.
        let passes = function.passes.get(index).map_or(0, |it| it.load(Ordering::Relaxed) as i32);
        (function.source_of(index), start, passes.max(0) as u32)
    }

    /// The site whose own bytes, or whose entry, have `address`; and the address just after its own bytes.
    pub(crate) fn site_with(&self, address: usize) -> Option<(SiteId, usize)> {
        let (_, &function) = self.by_address.range(..=address).next_back()?;
        let index = self.functions[function].site_with(address, &self.stencils)?;
        let at = Location { function, index };
        let site = self.site(at);
        Some((self.id(at), site.start + site.path.bytes.len()))
    }

    /// Where the targets of a call site return to: after the site, or in its entry.
    pub(crate) fn return_addresses(&self, at: Location) -> Option<[usize; 2]> {
        let site = self.site(at);
        Some([site.start + site.path.bytes.len(), site.entry_address + site.entry.returns?])
    }

    pub(crate) fn has_fallback(&self, at: Location) -> bool {
        self.site_code(at).1.exit == Exit::Fallback
    }

    /// Has so many of the site's next misses go to its fallback.
    pub(crate) fn skip_to_fallback(&mut self, at: Location, misses: u32) {
        self.functions[at.function].passes[at.index as usize].store(misses, Ordering::Relaxed);
    }
}

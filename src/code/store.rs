//! All of a cache's machine code: giving functions an address, and taking it away.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::heap::CodeHeap;
use super::installed::{Backing, Installed, Labels, Memory, SiteCode};
use super::route::Routines;
use super::stencil::Stencils;
use super::{Function, Plan, Planned, Settings, Stencil};
use crate::asm::{Assembled, TRAP};
use crate::error::Error;
use crate::grace::DeadCode;
use crate::model::{BlockIndex, EventKind, FunctionIndex, Layout, Location, Reason, Serial};
use crate::model::{SiteId, Slab, Source, Strategy};
use crate::os::fork;
use crate::patch::{Block, LiveFields, Pool, Write, Writer};
use crate::stub::{Exit, Form, Handler, Reach};
use crate::trace::{Log, Stats};

pub(crate) struct Code {
    /// `None` under `Strategy::Data`.
    pub(super) heap: Option<CodeHeap>,
    pub(super) stencils: Stencils,
    pub(super) routines: Routines,
    pub(super) functions: Slab<FunctionIndex, Installed>,
    /// Stubs that a thread may still be in.
    pub(super) retired: Slab<BlockIndex, Block>,
    forks: u64,
}

/// Where a function's bytes come from.
pub(crate) enum Origin {
    /// They are copied into the heap.
    Assembled(Assembled),
    /// They stay in the VM's memory. Whoever makes this keeps the promises of `Cache::attach`.
    Attached(Range<usize>, Box<dyn Writer>),
}

impl Code {
    /// Also gives the strategies that were passed over, and why.
    pub(crate) fn open(
        settings: &Settings,
        shared: bool,
        may_add: bool,
        stats: Stats,
        log: &mut Log,
    ) -> Result<(Self, Vec<(Strategy, String)>), Error> {
        let mut fallbacks = Vec::new();
        let heap = CodeHeap::open(settings, shared, stats, &mut fallbacks)?;
        let (stencils, forks) = (Stencils::new(shared, may_add), fork::generation());
        let (routines, functions) = (Routines::new(settings.own_stubs), Slab::new());
        let code = Self { heap, stencils, routines, functions, retired: Slab::new(), forks };
        log.note_fallbacks(&fallbacks, code.strategy());
        Ok((code, fallbacks))
    }

    pub(crate) fn strategy(&self) -> Strategy {
        self.heap.as_ref().map_or(Strategy::Data, |heap| heap.patcher.strategy())
    }

    /// Hears whether other threads may be running the code, and logs what a fork has done to it.
    #[inline]
    pub(crate) fn begin_step(&mut self, others_may_run: bool, log: &mut Log) {
        let Some(CodeHeap { patcher, .. }) = &mut self.heap else { return };
        patcher.live = others_may_run;
        if std::mem::replace(&mut self.forks, fork::generation()) != self.forks
            && let Some((to, reason)) = patcher.fallback()
        {
            let reason = format!("after fork, {}", reason.detail().unwrap_or_default()).into();
            log.note(|| EventKind::Fallback { from: Strategy::Dual, to, reason });
        }
    }

    #[inline(always)]
    pub(super) fn write(
        &mut self,
        function: FunctionIndex,
        writes: &[Write],
    ) -> Result<(), Reason> {
        self.functions[function].memory.write(self.heap.as_mut().ok_or(Reason::Gone)?, writes)
    }

    #[inline(always)]
    pub(crate) fn synchronise(&mut self) -> Result<(), Reason> {
        self.heap.as_mut().map_or(Ok(()), CodeHeap::synchronise)
    }

    pub(crate) fn wants_names(&self) -> bool {
        self.heap.as_ref().is_some_and(|heap| heap.symbols.wants_names())
    }

    /// Reports what a profiler's file has lost.
    pub(crate) fn flush(&mut self) -> Result<(), Error> {
        let failure = self.heap.as_mut().and_then(|heap| heap.symbols.take_failure());
        failure.map_or(Ok(()), |failure| Err(failure.into()))
    }

    pub(crate) fn check_symbols(&self) -> Result<(), Error> {
        let Some(CodeHeap { symbols, patcher, .. }) = &self.heap else { return Ok(()) };
        Ok(symbols.check(patcher.is_anonymous())?)
    }

    /// The bytes of code, and of bookkeeping.
    pub(crate) fn bytes(&self) -> (usize, usize) {
        let code = self.heap.as_ref().map_or(0, |heap| heap.patcher.allocated_bytes());
        (code, self.functions.heap_bytes(Installed::heap_bytes) + self.routines.heap_bytes())
    }

    pub(crate) fn stencil(
        &mut self,
        layout: Layout,
        form: Form,
        handler: Handler,
    ) -> Result<Arc<Stencil>, Error> {
        self.stencils.get_or_encode(layout, form, handler, self.heap.as_mut())
    }

    pub(crate) fn next_function(&self) -> Option<FunctionIndex> {
        self.functions.has_room_for(1).then(|| self.functions.next())
    }

    /// Gives a function an address, and joins its `sites` to their entries.
    pub(crate) fn install(
        &mut self,
        origin: Origin,
        plan: &Plan,
        sites: Arc<[SiteId]>,
        log: &mut Log,
    ) -> Result<Function, Error> {
        let (memory, entries, mut bytes, code) = self.reserve(origin, plan)?;
        let heap = self.heap.as_mut().ok_or(Error::NoExecutableMemory)?;
        let (index, range) = (self.functions.next(), memory.range.clone());
        let (reach, has_fallback) = (memory.reach(heap), plan.has_fallback());
        let mut function = Installed {
            handle: Function { index, serial: Serial::new(), range: range.clone(), sites },
            is_retired: false,
            reach,
            entry_size: plan.entry_size(reach, &self.stencils),
            memory,
            labels: Labels::new(plan),
            entries,
            sites: Box::default(),
            passes: plan.sites.iter().filter(|_| has_fallback).map(|_| 0.into()).collect(),
            fields: LiveFields::default(),
        };
        function.link(plan, &self.stencils, &mut bytes);

        let mut placed = Ok(());
        let parts: Vec<Range<usize>> = if let Some(code) = code {
            placed = code.relocate(&mut bytes, range.start).map_err(Error::from);
            function.fields = LiveFields::new(&code, &bytes);
            std::iter::once(0..bytes.len()).collect()
        } else {
            let hit = |at: &Planned| at.offset..at.offset + self.stencils[at.stencil].path.stored;
            let tail = bytes.len() - plan.tail_size()..bytes.len();
            plan.sites.iter().map(hit).chain([tail]).collect()
        };
        let write =
            |at: Range<usize>| Write::Code { address: range.start + at.start, bytes: &bytes[at] };
        let writes: Vec<Write<'_>> = parts.into_iter().map(write).collect();
        let placed = placed.and_then(|()| {
            let written = function.memory.write(heap, &writes);
            written.and_then(|()| heap.synchronise()).map_err(Error::NotPlaced)
        });
        if placed.is_ok() && heap.symbols.wants_names() {
            let sites = function.site_symbols(&self.stencils);
            heap.symbols.add(range.start, &bytes, &plan.source.function, sites);
        }
        self.functions.insert(function);
        placed.inspect_err(|_| _ = self.free(vec![DeadCode::Function(index)], log))?;
        log.note_code(&plan.source, range.start, range.len());
        Ok(self.functions[index].handle.clone())
    }

    /// Checks `plan`. Gives the function's memory, the address of its entries, a copy of its bytes
    /// with room for those, and the rest of what was assembled.
    fn reserve(
        &mut self,
        origin: Origin,
        plan: &Plan,
    ) -> Result<(Memory, usize, Vec<u8>, Option<Assembled>), Error> {
        let heap = self.heap.as_mut().ok_or(Error::NoExecutableMemory);
        match origin {
            Origin::Assembled(mut code) => {
                let mut bytes = std::mem::take(&mut code.bytes);
                plan.check(&bytes, 0, &self.stencils)?;
                let entries = bytes.len().next_multiple_of(Reach::Near.entry_size());
                let entry_size = plan.entry_size(Reach::Near, &self.stencils);
                bytes.resize(entries + plan.sites.len() * entry_size, TRAP);
                let block =
                    heap?.allocate(Pool::Functions(plan.frame), bytes.len(), code.alignment);
                let block = block.map_err(Error::NotPlaced)?;
                let start = block.range().start;
                let memory =
                    Memory { range: start..start + bytes.len(), backing: Backing::Heap(block) };
                Ok((memory, start + entries, bytes, Some(code)))
            }
            Origin::Attached(range, writer) => {
                heap?;
                let problem = "the code has no room for the tail";
                let length = range.len().checked_sub(plan.tail_size());
                let length = length.ok_or(Error::InvalidSite { number: 0, problem })?;
                let (start, memory) =
                    (range.start, Memory { range, backing: Backing::Writer(writer) });
                let mut bytes = memory.bytes().to_vec();
                plan.check(&bytes[..length], start, &self.stencils)?;
                bytes[length..].fill(TRAP);
                Ok((memory, (start + length).next_multiple_of(8), bytes, None))
            }
        }
    }

    /// The function that a handle names, unless it has been freed or is another cache's.
    #[inline]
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
    pub(crate) fn free(&mut self, dead: Vec<DeadCode>, log: &mut Log) -> Vec<Arc<[SiteId]>> {
        let (mut blocks, mut sites) = (Vec::new(), Vec::new());
        let Some(heap) = &mut self.heap else { return sites };
        for dead in dead {
            match dead {
                DeadCode::Stub(block) => blocks.push(self.retired.remove(block)),
                DeadCode::Function(function) => {
                    let Installed { handle, memory, .. } = self.functions.remove(function);
                    sites.push(handle.sites);
                    match memory.backing {
                        Backing::Heap(block) => blocks.push(block),
                        Backing::Writer(_) => heap.symbols.remove(memory.range.start),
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
        (function, &function.sites[at.position as usize])
    }

    /// The function that a site is in, and the site's address.
    pub(crate) fn describe(&self, at: Location) -> (&Source, usize) {
        let (function, site) = self.site_code(at);
        (&function.labels.source, function.handle.address() + site.offset as usize)
    }

    /// Where the targets of a call site return to: after the site, or in its entry.
    pub(crate) fn return_addresses(&self, at: Location) -> Option<[usize; 2]> {
        let (function, site) = self.site_code(at);
        let (entry, address) = function.entry(at.position as usize, &self.stencils);
        let done = self.describe(at).1 + self.stencils[site.stencil].path.bytes.len();
        Some([done, address + entry.returns?])
    }

    /// A routine goes straight to the handler.
    #[inline(always)]
    pub(crate) fn has_fallback(&self, at: Location) -> bool {
        let site = self.site_code(at).1;
        site.exit == Exit::Fallback && site.contents.as_ref().is_none_or(|it| it.routed().is_none())
    }

    /// Has the site's next misses go to its fallback, if it has one.
    #[inline]
    pub(crate) fn let_pass(&mut self, at: Location, misses: u32) {
        let passes = self.functions[at.function].passes.get(at.position as usize);
        passes.inspect(|passes| passes.store(misses, Ordering::Relaxed));
    }

    pub(crate) fn has_gate(&self, at: Location) -> bool {
        self.stencils[self.site_code(at).1.stencil].path.is_gated
    }
}

//! A function that has an address, and its sites.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use super::contents::Contents;
use super::heap::CodeHeap;
use super::stencil::{StencilIndex, Stencils};
use super::{Function, Plan, Planned};
use crate::asm::rel32;
use crate::model::{Kind, Position, Reason, Source};
use crate::patch::{Block, LiveFields, Write, Writer};
use crate::stub::{Aims, Entry, Exit, Links, Reach};
use crate::symbols::Symbol;

pub(super) struct Installed {
    pub(super) handle: Function,
    /// The VM has freed it, though other threads may still be in it.
    pub(super) is_retired: bool,
    pub(super) memory: Memory,
    pub(super) labels: Labels,
    /// The address of the first site's entry.
    pub(super) entries: usize,
    pub(super) entry_size: usize,
    pub(super) reach: Reach,
    pub(super) sites: Box<[SiteCode]>,
    /// How many more of each site's misses go to its fallback, which code counts down. It is empty
    /// unless a site has one.
    pub(super) passes: Vec<AtomicU32>,
    pub(super) fields: LiveFields,
}

/// Every site in code pays for this, even if it never runs.
pub(super) struct SiteCode {
    /// Where its bytes start in the function.
    pub(super) offset: u32,
    pub(super) stencil: StencilIndex,
    pub(super) exit: Exit,
    /// `None` until it is first published.
    pub(super) contents: Option<Box<Contents>>,
}

/// Where a function's bytes are, and how to write to them.
pub(super) struct Memory {
    pub(super) range: Range<usize>,
    pub(super) backing: Backing,
}

pub(super) enum Backing {
    Heap(Block),
    /// The VM's own memory.
    Writer(Box<dyn Writer>),
}

impl Memory {
    /// The bytes, where they run.
    #[inline]
    pub(super) fn bytes(&self) -> &[u8] {
        // SAFETY: code is readable until it is freed, and a write to it borrows this mutably.
        unsafe { std::slice::from_raw_parts(self.range.start as *const u8, self.range.len()) }
    }

    /// Does `writes`, which lie in this function or, if it is in `heap`, anywhere there.
    #[inline(always)]
    pub(super) fn write(&mut self, heap: &mut CodeHeap, writes: &[Write]) -> Result<(), Reason> {
        match &mut self.backing {
            Backing::Heap(_) => heap.patcher.write(writes),
            // SAFETY: the VM attached this code with this writer, and has not freed it.
            Backing::Writer(it) => unsafe { heap.patcher.write_through(it.as_mut(), writes) },
        }
    }

    pub(super) fn reach(&self, heap: &CodeHeap) -> Reach {
        let (own, heap) = (&self.range, heap.patcher.range());
        let is_near = rel32(own.start, heap.end).and(rel32(heap.start, own.end)).is_some();
        if is_near { Reach::Near } else { Reach::Far }
    }
}

/// What logs, profilers and debuggers call a function and its sites.
pub(super) struct Labels {
    pub(super) source: Source,
    /// Empty unless a profiler or a debugger wants names.
    sites: Box<[(Kind, Arc<str>, Position)]>,
}

impl Labels {
    pub(super) fn new(plan: &Plan) -> Self {
        let label = |(site, name): (&Planned, _)| (site.kind, Arc::clone(name), site.position);
        let sites = plan.sites.iter().zip(&plan.names).map(label).collect();
        Self { source: plan.source.clone(), sites }
    }

    /// The name of a site or, with a suffix, of its stub.
    pub(super) fn site(&self, position: usize, suffix: &str) -> Option<String> {
        let (kind, name, at) = self.sites.get(position)?;
        let place = if at.line == 0 { String::new() } else { format!(":{at}") };
        Some(format!("{} {name}{suffix} in {}{place}", kind.as_str(), self.source.function))
    }
}

impl Installed {
    /// Joins each site in `bytes`, a copy of the function, to a new entry.
    pub(super) fn link(&mut self, plan: &Plan, stencils: &Stencils, bytes: &mut [u8]) {
        let (base, size) = (self.memory.range.start, self.entry_size);
        let mut join = |position: usize, exit: Exit, own: usize| {
            let Planned { offset, stencil, .. } = plan.sites[position];
            let (path, at) = (&stencils[stencil].path, self.entries - base + position * size);
            let entry = path.entries.get(self.reach, exit);
            let links = Links {
                site: self.handle.sites[position].to_bits(),
                thunk: stencils[stencil].thunk,
                done: base + offset + path.bytes.len(),
                own: base + own,
                passes: self.passes.as_ptr().wrapping_add(position) as usize,
            };
            entry.stamp(&mut bytes[at..][..size], base + at, &links);
            let [dispatch, miss] = [base + at + entry.hop, entry.miss(base + at, links.thunk)]
                .map(|to| to.wrapping_sub(base + offset) as isize);
            path.branches.link(&mut bytes[offset..], Aims { dispatch, miss });
            SiteCode { offset: offset as u32, stencil, exit, contents: None }
        };
        self.sites =
            (0..plan.sites.len()).map(|position| join(position, Exit::Handler, 0)).collect();
        for &(position, exit, offset) in &plan.exits {
            self.sites[position] = join(position, exit, offset);
        }
    }

    /// A site's entry, and its address.
    #[inline(always)]
    pub(super) fn entry<'a>(&self, position: usize, stencils: &'a Stencils) -> (&'a Entry, usize) {
        let site = &self.sites[position];
        let entry = stencils[site.stencil].path.entries.get(self.reach, site.exit);
        (entry, self.entries + position * self.entry_size)
    }

    pub(super) fn site_symbols(&self, stencils: &Stencils) -> Vec<Symbol> {
        let site = |(position, site): (usize, &SiteCode)| {
            let (offset, len) = (site.offset as usize, stencils[site.stencil].path.bytes.len());
            Some(Symbol::new(offset..offset + len, &self.labels.site(position, "")?))
        };
        self.sites.iter().enumerate().filter_map(site).collect()
    }

    pub(super) fn heap_bytes(&self) -> usize {
        let contents = self.sites.iter().filter_map(|site| site.contents.as_deref());
        let contents = contents.map(|it| size_of::<Contents>() + size_of_val(&*it.slots));
        size_of_val(&*self.handle.sites)
            + size_of_val(&*self.sites)
            + size_of_val(&*self.passes)
            + contents.sum::<usize>()
    }
}

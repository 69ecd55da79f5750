//! A function that has an address, and its sites.

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use super::fields::LiveFields;
use super::heap::CodeHeap;
use super::stencil::{Stencil, StencilIndex, Stencils};
use super::{Draft, DraftSite, Function};
use crate::case::{Kind, Reason};
use crate::native::asm::rel32;
use crate::native::emit::{Exit, Link, Reach};
use crate::native::patch::{Block, Write, Writer};
use crate::native::symbols::Symbol;
use crate::site::{Position, Source};
use crate::slab::ContentsIndex;

pub(super) struct Installed {
    pub(super) handle: Function,
    /// The VM has freed it, though other threads may still be in it.
    pub(super) is_retired: bool,
    pub(super) memory: Placement,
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
    /// The sites' numbers in the order of their offsets, once a stack trace has needed that.
    pub(super) in_order: OnceCell<Box<[u32]>>,
}

/// Every site in code pays for this, even if it never runs.
pub(super) struct SiteCode {
    /// Where its bytes start in the function.
    pub(super) offset: u32,
    pub(super) stencil: StencilIndex,
    pub(super) exit: Exit,
    /// `None` until it is first written to.
    pub(super) contents: Option<ContentsIndex>,
}

/// Where a function's bytes are, and how to write to them.
pub(super) struct Placement {
    pub(super) range: Range<usize>,
    pub(super) backing: Backing,
}

pub(super) enum Backing {
    Heap(Block),
    /// The VM's own memory.
    Writer(Box<dyn Writer>),
}

impl Placement {
    /// The bytes, where they run.
    pub(super) fn bytes(&self) -> &[u8] {
        // SAFETY: code is readable until it is freed, and a write to it borrows this mutably.
        unsafe { std::slice::from_raw_parts(self.range.start as *const u8, self.range.len()) }
    }

    /// Does `writes`, which lie in this function or, if it is in `heap`, anywhere there.
    pub(super) fn write(&mut self, heap: &mut CodeHeap, writes: &[Write]) -> Result<(), Reason> {
        match &mut self.backing {
            Backing::Heap(_) => heap.patcher.write(writes),
            // SAFETY: the VM attached this code with this writer, and has not freed it.
            Backing::Writer(it) => unsafe { heap.patcher.write_through(it.as_mut(), writes) },
        }
    }

    pub(super) fn reach(&self, heap: &CodeHeap) -> Reach {
        let (own, heap) = (&self.range, heap.patcher.region().range());
        let is_near = rel32(own.start, heap.end).and(rel32(heap.start, own.end)).is_some();
        if is_near { Reach::Near } else { Reach::Far }
    }
}

/// What logs, profilers and debuggers call a function and its sites.
pub(super) struct Labels {
    source: Source,
    /// The other functions in the same buffer, in the order of their offsets.
    others: Box<[(usize, Source)]>,
    /// Empty unless a profiler or a debugger wants names.
    sites: Box<[(Kind, Arc<str>, Position)]>,
}

impl Labels {
    pub(super) fn new(draft: &Draft) -> Self {
        let label = |(site, name): (&DraftSite, _)| (site.kind, Arc::clone(name), site.position);
        let sites = draft.sites.iter().zip(&draft.names).map(label).collect();
        let mut others: Box<[(usize, Source)]> = draft.others.as_slice().into();
        others.sort_by_key(|&(offset, _)| offset);
        Self { source: draft.source.clone(), others, sites }
    }
}

impl Installed {
    /// The function that a site is in.
    pub(super) fn source_of(&self, position: usize) -> &Source {
        let (others, offset) = (&self.labels.others, self.sites[position].offset as usize);
        let before = &others[..others.partition_point(|it| it.0 <= offset)];
        before.last().map_or(&self.labels.source, |it| &it.1)
    }

    /// Each stretch of the buffer, and its function. The last has the miss code of them all.
    pub(super) fn stretches(&self) -> impl Iterator<Item = (Range<usize>, &Source)> {
        let Labels { source, others, .. } = &self.labels;
        let starts = [(0, source)].into_iter().chain(others.iter().map(|(at, it)| (*at, it)));
        let ends = others.iter().map(|it| it.0).chain([self.memory.range.len()]);
        let all = starts.zip(ends).map(|((start, source), end)| (start..end, source));
        all.filter(|(range, _)| !range.is_empty() || others.is_empty())
    }

    /// The name of a site or, with a suffix, of its stub.
    pub(super) fn site_label(&self, position: usize, suffix: &str) -> Option<String> {
        let (kind, name, at) = self.labels.sites.get(position)?;
        let place = if at.line == 0 { String::new() } else { format!(":{at}") };
        let function = &self.source_of(position).function;
        Some(format!("{} {name}{suffix} in {function}{place}", kind.as_str()))
    }

    /// The number of the site whose own bytes, or whose entry, have `address`.
    pub(super) fn site_with(&self, address: usize, stencils: &Stencils) -> Option<u32> {
        if let Some(in_entries) = address.checked_sub(self.entries) {
            let number: usize = in_entries / self.entry_size;
            return (number < self.sites.len()).then_some(number as u32);
        }
        let start =
            |&number: &u32| self.memory.range.start + self.sites[number as usize].offset as usize;
        let in_order = self.in_order.get_or_init(|| {
            let mut numbers: Box<[u32]> = (0..self.sites.len() as u32).collect();
            numbers.sort_by_key(start);
            numbers
        });
        let last = in_order[..in_order.partition_point(|it| start(it) <= address)].last()?;
        let length = stencils[self.sites[*last as usize].stencil].path.bytes.len();
        (address < start(last) + length).then_some(*last)
    }

    /// Joins each site in `bytes`, a copy of the function, to a new entry.
    pub(super) fn link(&mut self, draft: &Draft, stencils: &Stencils, bytes: &mut [u8]) {
        let (base, size) = (self.memory.range.start, self.entry_size);
        let mut join = |position: usize, exit: Exit, own: usize| {
            let DraftSite { offset, stencil, .. } = draft.sites[position];
            let Stencil { path, thunk, .. } = &stencils[stencil];
            let at: usize = self.entries - base + position * size;
            let entry = path.entry(self.reach, exit);
            let target = |link: Link| match link {
                Link::Dispatch => base + at + entry.hop,
                Link::Miss => entry.miss(base + at, *thunk),
                Link::DirectCall => base + at + entry.direct_call.unwrap_or(0),
                Link::Site => self.handle.sites[position].to_bits() as usize,
                Link::Thunk => *thunk,
                Link::Done => base + offset + path.bytes.len(),
                Link::Own => base + own,
                Link::Passes => self.passes.as_ptr().wrapping_add(position) as usize,
            };
            bytes[at..][..entry.bytes.len()].copy_from_slice(&entry.bytes);
            entry.links.fill(&mut bytes[at..], base + at, target);
            path.bodies[path.empty_body].links.fill(&mut bytes[offset..], base + offset, target);
            SiteCode { offset: offset as u32, stencil, exit, contents: None }
        };
        self.sites =
            (0..draft.sites.len()).map(|position| join(position, Exit::Handler, 0)).collect();
        for &(position, exit, offset) in &draft.exits {
            self.sites[position] = join(position, exit, offset);
        }
    }

    pub(super) fn site_symbols(&self, stencils: &Stencils) -> Vec<Symbol> {
        let site = |(position, site): (usize, &SiteCode)| {
            let (offset, len) = (site.offset as usize, stencils[site.stencil].path.bytes.len());
            Some(Symbol::new(offset..offset + len, &self.site_label(position, "")?))
        };
        self.sites.iter().enumerate().filter_map(site).collect()
    }

    pub(super) fn heap_bytes(&self) -> usize {
        size_of_val(&*self.handle.sites) + size_of_val(&*self.sites) + size_of_val(&*self.passes)
    }
}

//! Giving functions and their sites an address, and taking it away.

use std::ops::Range;
use std::sync::Arc;

use super::core::{Core, serial};
use super::function::{Plan, Planned};
use super::policy::Progress;
use super::reclaim::Garbage;
use super::site::{Home, Life, Site, Unit};
use super::{Cache, Error, Function, Host, Mode, Sites, Template};
use crate::asm::{Assembled, Assembler, TRAP, rel32};
use crate::model::{Cause, EventKind, Frame, Kind, Name, Position, Reason, SiteId, Source};
use crate::patch::{Block, LiveFields, Pool, Write, Writer};
use crate::stub::{self, Reach, Shape};
use crate::symbols::Symbol;

impl<H: Host<M>, M: Mode> Cache<H, M> {
    /// Copies a function into the cache's executable memory, at a multiple of 16, and attaches its
    /// sites. `code` comes from an [`Assembler`], or is position-independent bytes from any other.
    pub fn install(&self, code: impl Into<Assembled>, sites: Sites<M>) -> Result<Function, Error> {
        let code: Assembled = code.into();
        let names: Vec<Arc<str>> = self.names(&sites.plan);
        self.step(|core| core.install(code, sites.plan, &names))
    }

    /// Attaches the sites of a function that stays in the VM's own executable memory, at any
    /// distance from the cache's. The last [`Sites::tail_size`] bytes of `code` are left for the
    /// cache to fill with miss code.
    ///
    /// # Safety
    /// `code` is mapped, readable and at the same address until [`free`](Self::free) succeeds or
    /// the cache is dropped. `writer` writes to it, and nothing else changes its sites or its tail.
    /// Nothing runs it during this call.
    pub unsafe fn attach(
        &self,
        code: Range<usize>,
        sites: Sites<M>,
        writer: impl Writer + 'static,
    ) -> Result<Function, Error> {
        let names: Vec<Arc<str>> = self.names(&sites.plan);
        // SAFETY: the caller's promise.
        self.step(|core| unsafe { core.attach(code, sites.plan, Box::new(writer), &names) })
    }

    /// A function that is one site and nothing else. With a template of [`Form::callable`] it is a
    /// System V function, which any compiler's code can call.
    ///
    /// [`Form::callable`]: crate::Form::callable
    pub fn callable(
        &self,
        template: &Template<M>,
        name: Name,
        source: impl Into<Source>,
        position: Position,
    ) -> Result<Function, Error> {
        let (mut asm, mut sites) = (Assembler::new(), Sites::new(source).frame(Frame::Leaf));
        let (before, after) = stub::callable_wrapper();
        asm.bytes(before);
        sites.emit(&mut asm, template, name, position);
        asm.bytes(after);
        self.install(asm.finish()?, sites)
    }

    /// Frees a function and its sites. Its memory is filled with traps and used again: at once, or
    /// in shared mode after every thread has passed a safepoint.
    ///
    /// # Safety
    /// No frame is in the function, and nothing enters it again. In shared mode other threads may
    /// still enter and run it, provided that each has left it for good by its next safepoint.
    pub unsafe fn free(&self, function: &Function) -> Result<(), Error> {
        self.step(|core| core.free_unit(core.resolve_function(function)?))
    }
}

impl Core {
    /// The unit that a handle names, unless it has been freed or is another cache's.
    #[inline]
    pub(super) fn live_unit(&self, unit: u32, serial: u64) -> Option<&Unit> {
        self.units.get(unit).filter(|unit| unit.serial == serial)
    }

    pub(super) fn resolve_function(&self, function: &Function) -> Result<u32, Error> {
        self.live_unit(function.unit, function.serial).map(|_| function.unit).ok_or(Error::Gone)
    }

    fn install(
        &mut self,
        mut code: Assembled,
        plan: Plan,
        names: &[Arc<str>],
    ) -> Result<Function, Error> {
        let mut bytes: Vec<u8> = std::mem::take(&mut code.bytes);
        self.check(&bytes, 0, &plan)?;
        let entries: usize = bytes.len().next_multiple_of(Reach::Near.entry_size());
        let size: usize = entries + plan.sites.len() * Reach::Near.entry_size();
        let pool = Pool::Functions(plan.frame);
        let block: Block =
            self.code()?.allocate(pool, size, code.alignment).map_err(Error::NotPlaced)?;
        let address: usize = block.range().start;
        bytes.resize(size, TRAP);

        let unit: u32 =
            self.add_unit(plan.source.clone(), address..address + size, Home::Ours(block));
        self.units[unit].entries = address + entries;
        self.link(unit, &plan, &mut bytes);
        let placed = code.relocate(&mut bytes, address).map_err(Error::from).and_then(|()| {
            self.write(unit, &[Write::Code { address, bytes: &bytes }]).map_err(Error::NotPlaced)
        });
        self.units[unit].fields = LiveFields::new(&code, &bytes);
        self.announce(unit, placed, &bytes, names)
    }

    /// # Safety
    /// As `Cache::attach`.
    unsafe fn attach(
        &mut self,
        range: Range<usize>,
        plan: Plan,
        writer: Box<dyn Writer>,
        names: &[Arc<str>],
    ) -> Result<Function, Error> {
        let ours: Range<usize> = self.code()?.patcher.range();
        let no_room =
            Error::InvalidSite { number: 0, problem: "the code has no room for the tail" };
        let length: usize = range.len().checked_sub(plan.tail_size()).ok_or(no_room)?;
        // SAFETY: the caller says that the code is readable.
        let mut bytes =
            unsafe { std::slice::from_raw_parts(range.start as *const u8, range.len()) }.to_vec();
        self.check(&bytes[..length], range.start, &plan)?;
        bytes[length..].fill(TRAP);

        let unit: u32 = self.add_unit(plan.source.clone(), range.clone(), Home::Theirs(writer));
        let near: bool =
            rel32(range.start, ours.end).is_some() && rel32(ours.start, range.end).is_some();
        self.units[unit].reach = if near { Reach::Near } else { Reach::Far };
        self.units[unit].entries = (range.start + length).next_multiple_of(8);
        self.link(unit, &plan, &mut bytes);

        let site = |site: &Planned| site.offset..site.offset + self.shape(site.template).stored;
        let parts = plan.sites.iter().map(site).chain(std::iter::once(length..bytes.len()));
        let writes: Vec<Write<'_>> = parts
            .map(|part| Write::Code { address: range.start + part.start, bytes: &bytes[part] })
            .collect();
        let placed: Result<(), Error> = self.write(unit, &writes).map_err(Error::NotPlaced);
        self.announce(unit, placed, &bytes, names)
    }

    #[inline]
    pub(super) fn shape(&self, template: u16) -> &Shape {
        &self.templates[usize::from(template)].shape
    }

    /// Checks that `code`, which is to run at `base` or a multiple of 16, holds the planned sites.
    fn check(&self, code: &[u8], base: usize, plan: &Plan) -> Result<(), Error> {
        if !self.sites.has_room_for(plan.sites.len()) || !self.units.has_room_for(1) {
            return Err(Error::TooMany("sites"));
        }
        if i32::try_from(code.len() + plan.tail_size()).is_err() {
            return Err(Error::NotPlaced(Reason::OutOfRange));
        }
        let invalid =
            |number: usize, problem: &'static str| Err(Error::InvalidSite { number, problem });
        let (mut end, mut in_order): (usize, bool) = (0, true);
        for (number, site) in plan.sites.iter().enumerate() {
            if site.cache != self.serial {
                return invalid(number, "its template belongs to another cache");
            }
            let shape: &Shape = self.shape(site.template);
            if !code.get(site.offset..).is_some_and(|rest| rest.starts_with(&shape.bytes)) {
                return invalid(number, "the template's bytes are not at its offset");
            }
            if (base + site.offset) & (shape.alignment - 1) != 0 {
                return invalid(number, "it is not aligned as its template asks");
            }
            in_order &= end <= site.offset;
            end = site.offset + shape.bytes.len();
        }
        if !in_order {
            let mut sorted: Vec<(usize, &Planned)> = plan.sites.iter().enumerate().collect();
            sorted.sort_by_key(|(_, site)| site.offset);
            let end = |site: &Planned| site.offset + self.shape(site.template).bytes.len();
            if let Some(pair) = sorted.windows(2).find(|pair| end(pair[0].1) > pair[1].1.offset) {
                return invalid(pair[1].0, "it overlaps another site");
            }
        }
        match plan
            .slow_paths
            .iter()
            .find(|&&(site, at)| site >= plan.sites.len() || at >= code.len())
        {
            Some(&(number, _)) => invalid(number, "it, or its slow path, is not in the function"),
            None => Ok(()),
        }
    }

    pub(super) fn add_unit(&mut self, source: Source, range: Range<usize>, home: Home) -> u32 {
        let (sites, fields) = Default::default();
        let (serial, entries, reach) = (serial(), range.end, Reach::Near);
        self.units.add(|_| Unit { serial, source, range, entries, reach, sites, fields, home })
    }

    #[inline]
    pub(super) fn add_site(
        &mut self,
        unit: u32,
        number: usize,
        kind: Kind,
        planned: &Planned,
    ) -> SiteId {
        let mut generation: u32 = 0;
        let index: u32 = self.sites.add(|old| {
            generation = old.map_or(0, |old| old.generation.wrapping_add(1));
            Site {
                name: planned.name,
                warm: None,
                position: planned.position,
                function: unit,
                offset: planned.offset as u32,
                number: number as u32,
                generation,
                template: planned.template,
                progress: Progress::NEW,
                kind,
                life: Life::Attached,
                is_cell: false,
                own_slow_path: false,
                name_is_dead: false,
                listed: old.is_some_and(|old| old.listed),
            }
        });
        SiteId::new(index, generation)
    }

    /// Makes the sites' records, and joins each site in `bytes` to a new entry.
    fn link(&mut self, unit: u32, plan: &Plan, bytes: &mut [u8]) {
        let Unit { entries, reach, range: Range { start: base, .. }, .. } = self.units[unit];
        let mut add = |(number, planned): (usize, &Planned)| {
            self.add_site(unit, number, self.shape(planned.template).form.kind, planned)
        };
        let ids: Arc<[SiteId]> = plan.sites.iter().enumerate().map(&mut add).collect();
        let mut join = |number: usize, slow_path: Option<usize>| {
            let planned: &Planned = &plan.sites[number];
            let template = &self.templates[usize::from(planned.template)];
            let (shape, at) = (&template.shape, entries - base + number * reach.entry_size());
            let entry = shape.entries.get(reach, slow_path.is_some());
            let resume: usize = base + slow_path.unwrap_or(planned.offset + shape.bytes.len());
            let entry_bytes: &mut [u8] = &mut bytes[at..][..reach.entry_size()];
            entry.stamp(entry_bytes, base + at, ids[number].to_bits(), template.thunk, resume);
            let distance = (at - planned.offset) as isize;
            let (hop, miss) = (distance + entry.hop as isize, distance + entry.miss as isize);
            shape.link(&mut bytes[planned.offset..], hop, miss);
        };
        (0..ids.len()).for_each(|number| join(number, None));
        for &(number, offset) in &plan.slow_paths {
            join(number, Some(offset));
            self.sites[ids[number].index()].own_slow_path = true;
        }
        self.units[unit].sites = ids;
    }

    /// Ends an installation: undoes it if it failed, and tells whoever listens if not.
    fn announce(
        &mut self,
        index: u32,
        placed: Result<(), Error>,
        bytes: &[u8],
        names: &[Arc<str>],
    ) -> Result<Function, Error> {
        if let Err(error) = placed.and_then(|()| self.synchronise().map_err(Error::NotPlaced)) {
            self.units[index].serial = 0;
            self.unlinked.push(Garbage::Unit(index));
            return Err(error);
        }
        let unit: &Unit = &self.units[index];
        let (serial, range, sites) = (unit.serial, unit.range.clone(), Arc::clone(&unit.sites));
        if self.code()?.symbols.wants_names() {
            let symbols: Vec<Symbol> = self.symbols(index, names);
            let code = self.code()?;
            code.symbols.add(range.start, bytes, &symbols);
            code.site_names.extend(sites.iter().map(|id| id.index()).zip(names.iter().cloned()));
        }
        self.note_code(index);
        Ok(Function { unit: index, serial, range, sites })
    }

    pub(super) fn note_code(&mut self, unit: u32) {
        if self.log.is_some() {
            let Source { function, file, position } = self.units[unit].source.clone();
            let (address, size) = (self.units[unit].range.start, self.units[unit].range.len());
            let file: Arc<str> = file.unwrap_or_default();
            self.note(None, || EventKind::Code { function, file, position, address, size });
        }
    }

    /// Threads that are still in the code must not go on hitting, for no invalidation will reach
    /// it.
    pub(super) fn free_unit(&mut self, unit: u32) -> Result<(), Error> {
        let ids: Arc<[SiteId]> = Arc::clone(&self.units[unit].sites);
        let mut warm: Vec<u32> = Vec::new();
        for index in ids.iter().map(|id| id.index()) {
            let site: &mut Site = &mut self.sites[index];
            site.life = Life::Disabled;
            warm.extend(site.warm.is_some().then_some(index));
        }
        self.reset(&warm, Cause::Site, false)?;
        self.units[unit].serial = 0;
        self.unlinked.push(Garbage::Unit(unit));
        Ok(())
    }
}

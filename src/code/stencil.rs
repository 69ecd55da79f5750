//! Stencils: the bytes that a form's sites are copies of, and the thunk that their misses share.

use std::ops::{Index, Range};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::heap::CodeHeap;
use crate::asm::Assembled;
use crate::error::Error;
use crate::model::{Frame, Layout, Probe, Reason, Record, Serial};
use crate::patch::{Block, Pool};
use crate::stub::{self, Exits, Form, Handler, HitPath, Rows};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct StencilIndex(u16);

/// A miss reaches the encoder only through this pointer, so a linker leaves the encoder out of a
/// program that makes no template.
pub(super) type EncodeStub = fn(&HitPath, &[Record], Option<&Probe>, &Exits) -> Option<Assembled>;

fn encode_stub(
    path: &HitPath,
    records: &[Record],
    probe: Option<&Probe>,
    exits: &Exits,
) -> Option<Assembled> {
    let asm = match probe {
        Some(probe) => stub::megamorphic(path, probe, exits),
        None => stub::polymorphic(path, records, exits),
    };
    asm.finish().ok()
}

/// Likewise.
pub(super) type PlaceRoutine =
    fn(&Stencil, Option<Rows>, &mut CodeHeap) -> Result<Range<usize>, Reason>;

/// Gives a routine, and a thunk for it, memory that lasts as long as the cache.
fn place_routine(
    stencil: &Stencil,
    table: Option<Rows>,
    heap: &mut CodeHeap,
) -> Result<Range<usize>, Reason> {
    let Stencil { path, handler, .. } = stencil;
    let thunk = place_thunk(&path.form, *handler, true, heap)?;
    let (all, miss) = (heap.patcher.range(), thunk.range().start);
    let exits = Exits { stored: None, miss, call: Some(miss), heap: [all.start, all.end] };
    let sort = if table.is_some() { "megamorphic" } else { "polymorphic" };
    let name = format!("{} {sort} routine", path.form.kind.as_str());
    let code = stub::routine(path, table, &exits).map_err(|_| Reason::OutOfRange);
    let placed = code.and_then(|(code, start)| {
        let block = heap.place(Pool::Functions(Frame::Leaf), code, Some(name))?.range();
        Ok(block.start + start..block.end)
    });
    placed.inspect_err(|_| heap.discard(thunk))
}

fn place_thunk(
    form: &Form,
    handler: Handler,
    is_routed: bool,
    heap: &mut CodeHeap,
) -> Result<Block, Reason> {
    let code = stub::thunk(form, handler, is_routed).finish();
    let name = format!("{} miss thunk", form.kind.as_str());
    heap.place(Pool::Functions(Frame::Pointer), code.map_err(|_| Reason::OutOfRange)?, Some(name))
}

#[derive(Debug)]
pub(crate) struct Stencil {
    pub(crate) cache: Serial,
    pub(crate) index: StencilIndex,
    pub(crate) path: HitPath,
    pub(super) thunk: usize,
    pub(super) encode_stub: EncodeStub,
    pub(super) place_routine: PlaceRoutine,
    handler: Handler,
}

pub(super) struct Stencils {
    cache: Serial,
    is_shared: bool,
    may_add: bool,
    all: Vec<Arc<Stencil>>,
    by_form: FxHashMap<Form, Arc<Stencil>>,
}

impl Stencils {
    pub(super) fn new(is_shared: bool, may_add: bool) -> Self {
        let (all, by_form) = Default::default();
        Self { cache: Serial::new(), is_shared, may_add, all, by_form }
    }

    pub(super) fn is_shared(&self) -> bool {
        self.is_shared
    }

    pub(super) fn cache(&self) -> Serial {
        self.cache
    }

    pub(super) fn get_or_encode(
        &mut self,
        layout: Layout,
        form: Form,
        handler: Handler,
        heap: Option<&mut CodeHeap>,
    ) -> Result<Arc<Stencil>, Error> {
        if let Some(stencil) = self.by_form.get(&form) {
            return Ok(Arc::clone(stencil));
        }
        form.check(&layout).map_err(Error::InvalidForm)?;
        let index = self.all.len().try_into().map_err(|_| Error::TooMany("templates"))?;
        let heap = heap.ok_or(Error::NoExecutableMemory)?;
        // Installing the first site synchronises it.
        let block = place_thunk(&form, handler, false, heap).map_err(Error::NotPlaced)?;
        let thunk = block.range().start;
        let path = self.encode(layout, form.clone(), handler, thunk);
        let path = path.inspect_err(|_| heap.discard(block))?;
        let stencil = Arc::new(Stencil {
            cache: self.cache,
            index: StencilIndex(index),
            path,
            thunk,
            encode_stub,
            place_routine,
            handler,
        });
        self.all.push(Arc::clone(&stencil));
        self.by_form.insert(form, Arc::clone(&stencil));
        Ok(stencil)
    }

    fn encode(
        &self,
        layout: Layout,
        mut form: Form,
        handler: Handler,
        thunk: usize,
    ) -> Result<HitPath, Error> {
        if handler.has_write_barrier && form.kind.is_store() && form.barrier.is_none() {
            form.barrier = Some(stub::barrier_call(&form, thunk).finish()?.bytes);
        }
        Ok(HitPath::new(layout, form, self.is_shared, self.may_add)?)
    }
}

impl Index<StencilIndex> for Stencils {
    type Output = Stencil;

    #[inline]
    fn index(&self, index: StencilIndex) -> &Stencil {
        &self.all[usize::from(index.0)]
    }
}

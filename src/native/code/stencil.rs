//! Stencils: the bytes that a form's sites are copies of, and the thunk that their misses share.

use std::ops::{Index, Range};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::contents::Contents;
use super::heap::CodeHeap;
use crate::case::Reason;
use crate::error::Error;
use crate::native::asm::Frame;
use crate::native::emit::{self, Exits, Form, Handler, HitPath, Route};
use crate::native::patch::{Block, Pool};
use crate::slab::Serial;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct StencilIndex(u16);

fn place_thunk(
    form: &Form,
    handler: Handler,
    is_routed: bool,
    heap: &mut CodeHeap,
) -> Result<Block, Reason> {
    let code = emit::thunk(form, handler, is_routed).finish();
    let name = format!("{} miss thunk", form.kind.as_str());
    heap.place(Pool::Functions(Frame::Pointer), code.map_err(|_| Reason::OutOfRange)?, Some(name))
}

#[derive(Debug)]
pub(crate) struct Stencil {
    pub(crate) cache: Serial,
    pub(crate) index: StencilIndex,
    pub(crate) path: HitPath,
    pub(super) thunk: usize,
    pub(super) fresh: Contents,
    handler: Handler,
}

impl Stencil {
    /// Gives a routine, and any thunk that it needs, memory that lasts as long as the cache.
    pub(super) fn place_routine(
        &self,
        route: Route,
        heap: &mut CodeHeap,
    ) -> Result<Range<usize>, Reason> {
        let Stencil { path, handler, .. } = self;
        let thunk = (!route.returns_on_miss).then(|| place_thunk(&path.form, *handler, true, heap));
        let thunk = thunk.transpose()?;
        let (all, miss) =
            (heap.patcher.region().range(), thunk.as_ref().map(|it| it.range().start));
        let exits = Exits { miss, call: miss, heap: [all.start, all.end], ..Exits::default() };
        let sort = if route.table.is_some() { "megamorphic" } else { "polymorphic" };
        let name = format!("{} {sort} routine", path.form.kind.as_str());
        let code = emit::routine(path, route, &exits).finish().map_err(|_| Reason::OutOfRange);
        let placed = code.and_then(|mut code| {
            // It starts a cache line.
            code.alignment = 64;
            Ok(heap.place(Pool::Functions(Frame::Leaf), code, Some(name))?.range())
        });
        if let (Err(_), Some(thunk)) = (&placed, thunk) {
            heap.discard(thunk);
        }
        placed
    }
}

#[derive(Default)]
pub(super) struct Stencils {
    pub(super) cache: Serial,
    all: Vec<Arc<Stencil>>,
    by_form: FxHashMap<Form, Arc<Stencil>>,
}

impl Stencils {
    pub(super) fn get_or_encode(
        &mut self,
        form: Form,
        handler: Handler,
        heap: Option<&mut CodeHeap>,
    ) -> Result<Arc<Stencil>, Error> {
        if let Some(stencil) = self.by_form.get(&form) {
            return Ok(Arc::clone(stencil));
        }
        form.check().map_err(Error::InvalidForm)?;
        let index = StencilIndex(self.all.len().try_into().or(Err(Error::TooMany("templates")))?);
        let heap = heap.ok_or(Error::NoExecutableMemory)?;
        // Installing the first site synchronises it.
        let block = place_thunk(&form, handler, false, heap).map_err(Error::NotPlaced)?;
        let (cache, thunk) = (self.cache, block.range().start);
        let path = emit::with_barrier(form.clone(), handler, thunk)
            .and_then(|form| HitPath::new(form, handler))
            .inspect_err(|_| heap.discard(block))?;
        let fresh = Contents::fresh(&path);
        let stencil = Arc::new(Stencil { cache, index, path, thunk, fresh, handler });
        self.all.push(Arc::clone(&stencil));
        self.by_form.insert(form, Arc::clone(&stencil));
        Ok(stencil)
    }
}

impl Index<StencilIndex> for Stencils {
    type Output = Stencil;

    fn index(&self, index: StencilIndex) -> &Stencil {
        &self.all[usize::from(index.0)]
    }
}

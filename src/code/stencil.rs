//! Stencils: the bytes that a form's sites are copies of, and the thunk that their misses share.

use std::ops::Index;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Convention;
use super::heap::CodeHeap;
use crate::asm::Assembled;
use crate::error::Error;
use crate::memory::VectorState;
use crate::model::{Frame, Layout, Probe, Record, Serial};
use crate::patch::Pool;
use crate::stub::{self, Exits, Form, HitPath};

#[derive(Clone, Copy, Debug)]
pub(crate) struct StencilIndex(u16);

/// The function that a thunk calls, and its first argument.
pub(crate) struct Handler {
    pub(crate) function: usize,
    pub(crate) cache: usize,
}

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

#[derive(Debug)]
pub(crate) struct Stencil {
    pub(crate) cache: Serial,
    pub(crate) index: StencilIndex,
    pub(crate) path: HitPath,
    pub(super) thunk: usize,
    pub(super) encode_stub: EncodeStub,
    /// The thunk holds its address.
    _convention: Arc<Convention>,
}

pub(super) struct Stencils {
    cache: Serial,
    is_shared: bool,
    all: Vec<Arc<Stencil>>,
    by_form: FxHashMap<Form, Arc<Stencil>>,
}

impl Stencils {
    pub(super) fn new(is_shared: bool) -> Self {
        Self { cache: Serial::new(), is_shared, all: Vec::new(), by_form: FxHashMap::default() }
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
        let path = HitPath::new(layout, form.clone(), self.is_shared)?;

        let _convention = Arc::new(Convention::new(&form));
        let (convention, name) = (Arc::as_ptr(&_convention) as usize, form.kind.as_str());
        let vectors = form.saves_vectors.then(VectorState::detect);
        let onward = form.calls_out().then_some(form.scratch[1]);
        let thunk =
            stub::thunk(handler.function, handler.cache, convention, vectors, onward).finish()?;
        // Installing the first site synchronises it.
        let thunk = heap
            .ok_or(Error::NoExecutableMemory)?
            .place(Pool::Functions(Frame::Pointer), thunk, Some(format!("{name} miss thunk")))
            .map_err(Error::NotPlaced)?;

        let (cache, index, thunk) = (self.cache, StencilIndex(index), thunk.range().start);
        let stencil = Arc::new(Stencil { cache, index, path, thunk, encode_stub, _convention });
        self.all.push(Arc::clone(&stencil));
        self.by_form.insert(form, Arc::clone(&stencil));
        Ok(stencil)
    }
}

impl Index<StencilIndex> for Stencils {
    type Output = Stencil;

    #[inline]
    fn index(&self, index: StencilIndex) -> &Stencil {
        &self.all[usize::from(index.0)]
    }
}

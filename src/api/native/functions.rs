//! Templates, functions and raw patches, as a cache offers them.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::sync::Arc;

use super::{Sites, Template};
use crate::api::handle::Inner;
use crate::api::request::Operands;
use crate::api::{Cache, Host, Mode, Shared, Stopped};
use crate::case::{Answer, Kind, Name, Reason};
use crate::error::Error;
use crate::native::asm::{Assembled, Assembler, Field, FieldType, Frame, Listing};
use crate::native::code::{Batch, Code, Draft, Function, Origin, RawPatch, SavedRegisters};
use crate::native::emit::{ACCESSOR_CALL, BARRIER_CALL, CALLABLE, Form, Handler};
use crate::native::patch::Writer;
use crate::site::{Embedding, Position, Site, SiteId, Source};
use crate::trace::Log;

/// A value or a target, and a callee.
#[repr(C)]
struct Words(u64, u64);

/// What a thunk calls. The commonest kinds each have a copy, in which their number is `KIND`.
///
/// # Safety
/// `cache` is what `Cache::template` gave the thunk, and `registers` is the thunk's own frame.
unsafe extern "C-unwind" fn from_thunk<H: Host<M>, M: Mode, const KIND: usize>(
    cache: *const Inner<H, M>,
    registers: &SavedRegisters,
    receiver: u64,
    key: u64,
    value: u64,
    site: u32,
) -> Words {
    // SAFETY: whoever entered the code promised that the cache is alive. Its count is left alone.
    let cache = ManuallyDrop::new(Cache { inner: unsafe { Arc::from_raw(cache) } });
    let kind = Kind::ALL.get(KIND).copied().unwrap_or_else(|| registers.kind());
    let operands = Operands { receiver, key, value, registers: Some(registers) };
    if site == ACCESSOR_CALL {
        return Words(cache.call(registers.accessor(), kind, operands), 0);
    } else if kind.is_store() && site == BARRIER_CALL {
        cache.host().write_barrier(receiver, value);
        return Words(0, 0);
    }
    cache.enter_miss();
    let site = cache.inner.directory.at(site as usize);
    let site = Cache::<H, M>::contained(|| site.expect("a site ran after its function was freed"));
    // SAFETY: whoever entered the code promised that the operands are values of the VM's.
    let Answer { word, callee, .. } =
        unsafe { cache.serve::<false>(Site { kind, ..site }, operands) };
    Words(word, callee)
}

impl<H: Host<M>, M: Mode> Cache<H, M> {
    fn with_code<T>(&self, step: impl FnOnce(&mut Code, &mut Log) -> T) -> T {
        self.step(|engine| step(&mut engine.code, &mut engine.log))
    }

    /// The template for `form`. It is encoded the first time, and lasts as long as the cache.
    pub fn template(&self, form: Form) -> Result<Template<M>, Error> {
        let function = match form.kind {
            Kind::Load => from_thunk::<H, M, { Kind::Load as usize }> as *const (),
            Kind::Store => from_thunk::<H, M, { Kind::Store as usize }> as _,
            Kind::KeyedLoad => from_thunk::<H, M, { Kind::KeyedLoad as usize }> as _,
            Kind::KeyedStore => from_thunk::<H, M, { Kind::KeyedStore as usize }> as _,
            _ => from_thunk::<H, M, { Kind::ANY }> as _,
        };
        let handler = Handler {
            function: function as usize,
            cache: Arc::as_ptr(&self.inner) as usize,
            layout: self.inner.layout,
            is_shared: M::SHARED,
            may_add: self.inner.may_add,
            has_write_barrier: self.host().has_write_barrier(),
        };
        let stencil = self.with_code(|code, log| code.stencil(form, handler, log))?;
        Ok(Template { stencil, mode: PhantomData })
    }

    /// Copies a function into the cache's executable memory, at a multiple of 16, and attaches its
    /// sites. `code` comes from an [`Assembler`], or is position-independent bytes from any other.
    pub fn install(&self, code: impl Into<Assembled>, sites: Sites<M>) -> Result<Function, Error> {
        self.add_function(Origin::Assembled(code.into()), sites.draft)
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
        self.add_function(Origin::Attached(code, Box::new(writer)), sites.draft)
    }

    fn add_function(&self, origin: Origin, mut draft: Draft) -> Result<Function, Error> {
        if self.with_code(|code, _| code.wants_names()) {
            let text = |name| self.host().name(name).into();
            let sites = draft.sites.iter().map(|it| (!it.kind.is_keyed()).then_some(it.name));
            draft.names = sites.map(|name| name.map_or_else(|| "[]".into(), text)).collect();
        }
        let function = self.step(|engine| engine.install(origin, &draft))?;
        for (&id, site) in function.sites().iter().zip(&draft.sites) {
            self.report_name(id, site.kind, site.name);
        }
        Ok(function)
    }

    /// A function that is one site and nothing else. With a template of [`Form::callable`] it is a
    /// System V function, which any compiler's code can call.
    pub fn callable(
        &self,
        template: &Template<M>,
        name: Name,
        source: impl Into<Source>,
        position: Position,
    ) -> Result<Function, Error> {
        let (mut asm, mut sites) = (Assembler::new(), Sites::new(source).frame(Frame::Leaf));
        asm.bytes(CALLABLE.0);
        sites.emit(&mut asm, template, name, position);
        asm.bytes(CALLABLE.1);
        self.install(asm.finish()?, sites)
    }

    /// Frees a function and its sites. Its memory is filled with traps and used again: at once, or
    /// in shared mode after every thread has passed a safepoint. It may go back to the system, so do
    /// not read it. Every case that calls an address in it is dropped.
    ///
    /// Up to 4 MiB of empty memory is kept for reuse. A stray jump into memory that went back is a `SIGSEGV`,
    /// but under `dual` before Linux 6.15 it first runs zeros.
    ///
    /// # Safety
    /// No frame is in the function, and nothing enters it again. In shared mode other threads may
    /// still enter and run it, provided that each has left it for good before it next passes a
    /// safepoint or steps out. A thread that is in a getter or a callee which it called has not left.
    pub unsafe fn free(&self, function: &Function) -> Result<(), Error> {
        self.step(|engine| engine.free(function))
    }

    /// Disassembles a whole function as it is now, miss code included.
    pub fn listing(&self, function: &Function) -> Result<Listing, Error> {
        self.with_code(|code, _| code.listing(function))
    }

    /// Disassembles a site's own bytes as they are now. A cell has none.
    pub fn site_listing(&self, site: SiteId) -> Result<Listing, Error> {
        self.step(|engine| match engine.site(site)?.embedding {
            Embedding::Code(at) => engine.code.site_listing(at),
            Embedding::Cell(address) => Ok(Listing::new(address, &[], &[])),
        })
    }

    /// Disassembles the stub that holds a site's further cases, or the routine that it calls, if it
    /// has either.
    pub fn stub_listing(&self, site: SiteId) -> Result<Option<Listing>, Error> {
        self.step(|engine| Ok(engine.location(site)?.and_then(|at| engine.code.stub_listing(at))))
    }
}

impl<H: Host> Cache<H> {
    /// As [`CodeSpace::patch`](crate::CodeSpace::patch), for a field beside a function's sites.
    pub fn patch<T: FieldType>(
        &self,
        function: &Function,
        field: Field<T>,
        value: T::Value,
    ) -> Result<(), Reason> {
        self.with_code(|code, log| code.apply(&[RawPatch::new(function, field, value)], log)[0])
    }

    /// As [`CodeSpace::apply`](crate::CodeSpace::apply).
    pub fn apply(&self, batch: &Batch) -> Vec<Result<(), Reason>> {
        self.with_code(|code, log| code.apply(&batch.patches, log)).into_vec()
    }
}

impl<H: Host<Shared>> Stopped<'_, H> {
    /// As [`Cache::patch`].
    pub fn patch<T: FieldType>(
        &self,
        function: &Function,
        field: Field<T>,
        value: T::Value,
    ) -> Result<(), Reason> {
        let patch = RawPatch::new(function, field, value);
        self.cache.with_code(|code, log| code.apply(&[patch], log)[0])
    }

    /// As [`Cache::apply`].
    pub fn apply(&self, batch: &Batch) -> Vec<Result<(), Reason>> {
        self.cache.with_code(|code, log| code.apply(&batch.patches, log)).into_vec()
    }
}

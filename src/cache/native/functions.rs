//! Templates, functions and raw patches, as a cache offers them.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::sync::Arc;

use super::{Sites, Template};
use crate::asm::{Assembled, Assembler, Field, FieldType, Listing};
use crate::cache::handle::Inner;
use crate::cache::request::Operands;
use crate::cache::{Cache, Host, Mode, Shared, Stopped};
use crate::code::{Batch, Code, Function, Origin, Planned, RawPatch, SavedRegisters};
use crate::engine::Caller;
use crate::error::Error;
use crate::model::{Answer, Frame, Kind, Name, Position, Reason, SiteId, Source};
use crate::patch::Writer;
use crate::stub::{ACCESSOR_CALL, BARRIER_CALL, CALLABLE, Form, Handler};
use crate::trace::Log;

const ANY_KIND: usize = Kind::ALL.len();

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
    // SAFETY: they promised that the operands are values of the VM's, too.
    let answer = unsafe { cache.after_trying(Caller::Position(site as usize), kind, operands) };
    let Answer { word, callee, .. } =
        Cache::<H, M>::contained(|| answer.expect("a site ran after its function was freed"));
    Words(word, callee)
}

impl<H: Host<M>, M: Mode> Cache<H, M> {
    fn with_code<T>(&self, step: impl FnOnce(&mut Code, &mut Log) -> T) -> T {
        self.step(|engine| {
            let (code, log) = engine.code();
            step(code, log)
        })
    }

    /// The template for `form`. It is encoded the first time, and lasts as long as the cache.
    pub fn template(&self, form: Form) -> Result<Template<M>, Error> {
        let function = match form.kind {
            Kind::Load => from_thunk::<H, M, { Kind::Load as usize }> as *const (),
            Kind::Store => from_thunk::<H, M, { Kind::Store as usize }> as _,
            Kind::KeyedLoad => from_thunk::<H, M, { Kind::KeyedLoad as usize }> as _,
            Kind::KeyedStore => from_thunk::<H, M, { Kind::KeyedStore as usize }> as _,
            _ => from_thunk::<H, M, ANY_KIND> as _,
        };
        let handler = Handler {
            function: function as usize,
            cache: Arc::as_ptr(&self.inner) as usize,
            has_write_barrier: self.host().has_write_barrier(),
        };
        let stencil = self.with_code(|code, _| code.stencil(self.inner.layout, form, handler))?;
        Ok(Template { stencil, mode: PhantomData })
    }

    /// Copies a function into the cache's executable memory, at a multiple of 16, and attaches its
    /// sites. `code` comes from an [`Assembler`], or is position-independent bytes from any other.
    pub fn install(&self, code: impl Into<Assembled>, sites: Sites<M>) -> Result<Function, Error> {
        self.add_function(Origin::Assembled(code.into()), sites)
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
        self.add_function(Origin::Attached(code, Box::new(writer)), sites)
    }

    fn add_function(
        &self,
        origin: Origin,
        Sites { mut plan, .. }: Sites<M>,
    ) -> Result<Function, Error> {
        if self.with_code(|code, _| code.wants_names()) {
            let name = |site: &Planned| match site.kind.is_keyed() {
                true => "[]".into(),
                false => self.host().name(site.name).into(),
            };
            plan.names = plan.sites.iter().map(name).collect();
        }
        let function = self.step(|engine| engine.install(origin, &plan))?;
        for (&id, site) in function.sites().iter().zip(&plan.sites) {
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
    /// # Safety
    /// No frame is in the function, and nothing enters it again. In shared mode other threads may
    /// still enter and run it, provided that each has left it for good before it next passes a
    /// safepoint or steps out.
    pub unsafe fn free(&self, function: &Function) -> Result<(), Error> {
        self.step(|engine| engine.free(function))
    }

    /// Disassembles a whole function as it is now, miss code included.
    pub fn listing(&self, function: &Function) -> Result<Listing, Error> {
        self.with_code(|code, _| code.listing(function))
    }

    /// Disassembles a site's own bytes as they are now. A data cell has none.
    pub fn site_listing(&self, site: SiteId) -> Result<Listing, Error> {
        self.step(|engine| engine.site_listing(site))
    }

    /// Disassembles the stub that holds a site's further cases, or the routine that it calls, if it
    /// has either.
    pub fn stub_listing(&self, site: SiteId) -> Result<Option<Listing>, Error> {
        self.step(|engine| engine.stub_listing(site))
    }
}

impl<H: Host> Cache<H> {
    /// As [`CodeSpace::patch`](crate::CodeSpace::patch), for a field beside a function's sites.
    #[inline]
    pub fn patch<T: FieldType>(
        &self,
        function: &Function,
        field: Field<T>,
        value: T::Value,
    ) -> Result<(), Reason> {
        self.with_code(|code, log| code.patch(RawPatch::new(function, field, value), log))
    }

    /// As [`CodeSpace::apply`](crate::CodeSpace::apply).
    pub fn apply(&self, batch: &Batch) -> Vec<Result<(), Reason>> {
        self.with_code(|code, log| code.apply(batch, log))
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
        self.cache.with_code(|code, log| code.patch(RawPatch::new(function, field, value), log))
    }

    /// As [`Cache::apply`].
    pub fn apply(&self, batch: &Batch) -> Vec<Result<(), Reason>> {
        self.cache.with_code(|code, log| code.apply(batch, log))
    }
}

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
use crate::code::{
    Batch, Code, Convention, Function, Handler, Origin, Planned, RawPatch, SavedRegisters,
};
use crate::engine::Caller;
use crate::error::Error;
use crate::model::{Answer, Frame, Name, Position, Reason, SiteId, Source};
use crate::patch::Writer;
use crate::stub::{ACCESSOR_CALL, CALLABLE, Form};
use crate::trace::Log;

/// What a thunk calls.
///
/// # Safety
/// The arguments are those that `Cache::template` gave the thunk, and the thunk's own frame.
unsafe extern "C-unwind" fn from_thunk<H: Host<M>, M: Mode>(
    cache: *const Inner<H, M>,
    convention: &Convention,
    registers: &SavedRegisters,
) {
    // SAFETY: whoever entered the code promised that the cache is alive. Its count is left alone.
    let cache = ManuallyDrop::new(Cache { inner: unsafe { Arc::from_raw(cache) } });
    let word = |at: usize| registers.word(at).get();
    let operands = Operands {
        receiver: word(convention.receiver),
        key: word(convention.key),
        value: word(convention.value),
        registers: Some(registers),
    };
    let answer = match registers.site_number(convention) {
        ACCESSOR_CALL => Answer::of(cache.call(word(convention.s1), convention.kind, operands)),
        site => {
            // SAFETY: they promised that the operands are values of the VM's, too.
            let answer = unsafe { cache.handle_miss(Caller::Position(site as usize), operands) };
            Cache::<H, M>::contained(|| answer.expect("a site ran after its function was freed"))
        }
    };
    let is_call = convention.kind.is_call();
    registers.word(convention.s1).set(answer.word);
    registers.word(convention.result).set(if is_call { answer.callee } else { answer.word });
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
        let function = from_thunk::<H, M> as *const () as usize;
        let handler = Handler { function, cache: Arc::as_ptr(&self.inner) as usize };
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
    /// still enter and run it, provided that each has left it for good by its next safepoint.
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

    /// Disassembles the stub that holds a site's further cases, if it has one.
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

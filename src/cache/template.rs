//! Templates: a site's bytes, encoded once, and the thunk that its misses share.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use iced_x86::Register;

use super::core::Core;
use super::{Cache, Error, Exclusive, Host, Mode, SavedRegisters, miss};
use crate::asm;
use crate::memory::VectorState;
use crate::model::{Frame, Kind};
use crate::patch::{Block, Pool};
use crate::stub::{self, Form, Shape};

/// The bytes of a site, ready to be copied into code. Cloning it is cheap.
///
/// With another assembler: copy [`padding`](Self::padding) and then [`bytes`](Self::bytes), and
/// tell [`Sites::add`](crate::Sites::add) where the bytes went.
#[derive(Debug)]
pub struct Template<M: Mode = Exclusive> {
    pub(super) compiled: Arc<Compiled>,
    mode: PhantomData<M>,
}

#[derive(Debug)]
pub(super) struct Compiled {
    pub(super) cache: u64,
    pub(super) number: u16,
    pub(super) shape: Shape,
    pub(super) thunk: usize,
    /// The thunk holds its address.
    _convention: Arc<Convention>,
}

/// Where a thunk saves the registers of a form. A register that the form lacks is given as `s0`.
#[derive(Debug)]
pub(super) struct Convention {
    pub(super) kind: Kind,
    pub(super) receiver: usize,
    pub(super) key: usize,
    pub(super) value: usize,
    pub(super) result: usize,
    pub(super) s0: usize,
    pub(super) s1: usize,
}

impl Convention {
    fn new(form: &Form) -> Self {
        let [s0, s1] = form.scratch.map(|scratch| SavedRegisters::position(scratch).unwrap_or(0));
        let [receiver, key, value, result] = [form.receiver, form.key, form.value, form.result]
            .map(|register| SavedRegisters::position(register).unwrap_or(s0));
        Self { kind: form.kind, receiver, key, value, result, s0, s1 }
    }
}

impl<M: Mode> Template<M> {
    /// The site's code. It falls through at its end.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.compiled.shape.bytes
    }

    /// What the site's address must be a multiple of: 1 in exclusive mode, and 8 in shared mode.
    #[inline]
    pub fn alignment(&self) -> usize {
        self.compiled.shape.alignment
    }

    /// The no-op that takes code from `offset` to the site's alignment. It may be empty.
    #[inline]
    pub fn padding(&self, offset: usize) -> &'static [u8] {
        asm::nop(offset.wrapping_neg() & (self.alignment() - 1))
    }

    /// The parts of [`bytes`](Self::bytes) that the cache writes, at installation or later. The
    /// VM's assembler has nothing to do for them but leave them alone.
    pub fn fixups(&self) -> Vec<Range<usize>> {
        self.compiled.shape.fixups()
    }

    /// The general registers that a site changes. [`Form`] lists what else it does.
    pub fn clobbers(&self) -> Vec<Register> {
        let Form { result, scratch, .. } = self.compiled.shape.form;
        [result, scratch[0], scratch[1]].into_iter().filter(|&r| r != Register::None).collect()
    }
}

impl<M: Mode> Clone for Template<M> {
    fn clone(&self) -> Self {
        Self { compiled: Arc::clone(&self.compiled), mode: PhantomData }
    }
}

impl<H: Host<M>, M: Mode> Cache<H, M> {
    /// The template for `form`. It is encoded the first time, and lasts as long as the cache.
    pub fn template(&self, form: Form) -> Result<Template<M>, Error> {
        let handler = miss::from_thunk::<H, M> as *const () as usize;
        let cache = Arc::as_ptr(&self.inner) as usize;
        let compiled: Arc<Compiled> = self.step(|core| core.compile(form, handler, cache))?;
        Ok(Template { compiled, mode: PhantomData })
    }
}

impl Core {
    fn compile(
        &mut self,
        form: Form,
        handler: usize,
        cache: usize,
    ) -> Result<Arc<Compiled>, Error> {
        if let Some(&number) = self.template_numbers.get(&form) {
            return Ok(Arc::clone(&self.templates[usize::from(number)]));
        }
        form.check(&self.layout).map_err(Error::InvalidForm)?;
        let number =
            u16::try_from(self.templates.len()).map_err(|_| Error::TooMany("templates"))?;
        let shape = Shape::new(&self.layout, form.clone(), self.shared)?;

        let convention = Arc::new(Convention::new(&form));
        let vectors: Option<VectorState> = form.saves_vectors.then(VectorState::detect);
        let thunk =
            stub::thunk(handler, cache, Arc::as_ptr(&convention) as usize, vectors).finish()?;
        let name = || format!("{} miss thunk", form.kind.as_str());
        // Installing the first site synchronises it.
        let thunk: Block = self
            .code()?
            .place(Pool::Functions(Frame::Pointer), thunk, name)
            .map_err(Error::NotPlaced)?;

        let thunk: usize = thunk.range().start;
        let compiled =
            Compiled { cache: self.serial, number, shape, thunk, _convention: convention };
        self.template_numbers.insert(form, number);
        self.templates.push(Arc::new(compiled));
        Ok(Arc::clone(&self.templates[usize::from(number)]))
    }
}

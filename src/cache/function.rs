//! A function's sites before it has an address, and the function afterwards.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use super::{Exclusive, Mode, Template};
use crate::asm::Assembler;
use crate::model::{Frame, Name, Position, SiteId, Source};
use crate::stub::Reach;

/// The sites of a function that is being assembled. They are numbered from 0, in the order added.
#[derive(Clone, Debug)]
pub struct Sites<M: Mode = Exclusive> {
    pub(super) plan: Plan,
    mode: PhantomData<M>,
}

#[derive(Clone, Debug)]
pub(super) struct Plan {
    pub(super) source: Source,
    pub(super) frame: Frame,
    pub(super) sites: Vec<Planned>,
    /// Site numbers, and where their slow paths are.
    pub(super) slow_paths: Vec<(usize, usize)>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Planned {
    pub(super) offset: usize,
    pub(super) name: Name,
    pub(super) position: Position,
    pub(super) cache: u64,
    pub(super) template: u16,
}

impl<M: Mode> Sites<M> {
    /// No sites yet, for the function that `source` names. A `&str` will do.
    pub fn new(source: impl Into<Source>) -> Self {
        let (sites, slow_paths) = Default::default();
        let plan = Plan { source: source.into(), frame: Frame::Unknown, sites, slow_paths };
        Self { plan, mode: PhantomData }
    }

    /// Describes the function's frame, for [unwinders](crate::symbols::Symbols::unwind). A function
    /// in the VM's own memory is the VM's to describe.
    #[must_use]
    pub fn frame(mut self, frame: Frame) -> Self {
        self.plan.frame = frame;
        self
    }

    /// Appends a site to `asm`, and gives its number. A keyed site ignores `name`.
    #[inline]
    pub fn emit(
        &mut self,
        asm: &mut Assembler,
        template: &Template<M>,
        name: Name,
        position: Position,
    ) -> usize {
        asm.align(template.alignment());
        let offset: usize = asm.offset();
        asm.bytes(template.bytes());
        self.add(offset, template, name, position)
    }

    /// Records a site whose bytes another assembler has copied to `offset`, and gives its number.
    #[inline]
    pub fn add(
        &mut self,
        offset: usize,
        template: &Template<M>,
        name: Name,
        position: Position,
    ) -> usize {
        let (cache, template) = (template.compiled.cache, template.compiled.number);
        self.plan.sites.push(Planned { offset, name, position, cache, template });
        self.plan.sites.len() - 1
    }

    /// Makes site `number` miss by jumping to the VM's own code at `offset` in the function.
    ///
    /// That code finds the site's operands as they were, and its [`SiteId`] in the first scratch
    /// register. It calls [`Cache::miss`](crate::Cache::miss) or
    /// [`Cache::offer`](crate::Cache::offer), and then goes on after the site. Accessors come this
    /// way too.
    pub fn set_slow_path(&mut self, number: usize, offset: usize) {
        self.plan.slow_paths.push((number, offset));
    }

    /// How many bytes [`Cache::attach`](crate::Cache::attach) needs after the function's code.
    pub fn tail_size(&self) -> usize {
        self.plan.tail_size()
    }
}

impl Plan {
    pub(super) fn tail_size(&self) -> usize {
        self.sites.len() * Reach::Far.entry_size() + 8
    }
}

/// Code that has an address. Dropping this handle frees nothing.
///
/// # Running it
///
/// Making and patching code is safe; entering it is not, by whatever route. Whoever does so
/// promises that, for as long as it runs:
///
/// - The code is sound, with its write barriers and with each patch made to it.
/// - The cache is alive, and the function has not been freed.
/// - Each site's name and operands are words that the [`Host`](crate::Host) can act on. A site
///   [without a tag test](crate::Form::without_tag_test) gets only objects.
/// - No site runs whose name a collector has [cleared](crate::Verdict::Clear), and none runs
///   between an [`Error::StillCached`](crate::Error::StillCached) and the next invalidation that
///   succeeds.
/// - The thread is the cache's own or, in shared mode, is
///   [registered](crate::Cache::register_thread) and has not stepped out.
#[derive(Clone, Debug)]
pub struct Function {
    pub(super) unit: u32,
    pub(super) serial: u64,
    pub(super) range: Range<usize>,
    pub(super) sites: Arc<[SiteId]>,
}

impl Function {
    /// The address of the first byte. It never changes. See [Running it](Self#running-it).
    #[inline]
    pub fn address(&self) -> usize {
        self.range.start
    }

    /// The size in bytes, with the sites' miss code.
    pub fn size(&self) -> usize {
        self.range.len()
    }

    /// The ids of its sites, by number.
    #[inline]
    pub fn sites(&self) -> &[SiteId] {
        &self.sites
    }

    /// The code as a function pointer of type `F`, such as `extern "C" fn(u64) -> u64`.
    ///
    /// # Safety
    /// `F` is a function pointer that matches the code, and each call of it keeps the promises
    /// under [Running it](Self#running-it).
    #[inline]
    pub unsafe fn as_fn<F: Copy>(&self) -> F {
        const { assert!(size_of::<F>() == size_of::<usize>(), "`F` must be a function pointer") };
        // SAFETY: the sizes match, and the caller vouches for the type.
        unsafe { std::mem::transmute_copy(&self.range.start) }
    }
}

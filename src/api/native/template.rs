//! Putting sites into a function that is being assembled.

use std::marker::PhantomData;
use std::sync::Arc;

use iced_x86::Register;

use crate::api::{Exclusive, Mode};
use crate::case::{Kind, Name};
use crate::native::asm::{self, Assembler, Frame};
use crate::native::code::{Draft, DraftSite, Stencil};
use crate::native::emit::{Exit, Form};
use crate::site::{Position, Source};

/// The bytes of a site, ready to be copied into code. Cloning it is cheap.
///
/// With another assembler: copy [`padding`](Self::padding) and then [`bytes`](Self::bytes), and
/// tell [`Sites::add`](crate::Sites::add) where the bytes went.
#[derive(Debug)]
pub struct Template<M: Mode = Exclusive> {
    pub(super) stencil: Arc<Stencil>,
    pub(super) mode: PhantomData<M>,
}

impl<M: Mode> Template<M> {
    /// The site's code. It goes on at its end, unless it is a tail call. The cache may rewrite any of it.
    pub fn bytes(&self) -> &[u8] {
        &self.stencil.path.bytes
    }

    /// What the site's address must be a multiple of: 1 in exclusive mode, and 8 in shared mode.
    pub fn alignment(&self) -> usize {
        self.stencil.path.alignment
    }

    /// The no-op that takes code from `offset` to the site's alignment. It may be empty.
    pub fn padding(&self, offset: usize) -> &'static [u8] {
        asm::nop(offset.wrapping_neg() & (self.alignment() - 1))
    }

    /// The general registers that a site changes, beside those that a call's target does. [`Form`]
    /// lists what else it does.
    pub fn clobbers(&self) -> Vec<Register> {
        let Form { kind, result, scratch, ref clobbered, .. } = self.stencil.path.form;
        let own = [result, scratch[0], scratch[1]];
        let given_up = clobbered.iter().copied().filter(|it| !own.contains(it));
        let is_changed = |&it: &Register| it != Register::None && kind != Kind::InvalidationPoint;
        own.into_iter().chain(given_up).filter(is_changed).collect()
    }
}

#[cfg(feature = "capi")]
impl<M: Mode> Template<M> {
    /// A pointer that holds for as long as the cache, which keeps each of its templates.
    pub(crate) fn as_ptr(&self) -> *const () {
        Arc::as_ptr(&self.stencil).cast()
    }

    /// # Safety
    /// `pointer` is from `as_ptr`, in either mode, and its cache is alive.
    pub(crate) unsafe fn from_ptr(pointer: *const ()) -> Self {
        // SAFETY: the pointer is an `Arc`'s, which the cache keeps alive.
        unsafe {
            Arc::increment_strong_count(pointer.cast::<Stencil>());
            Self { stencil: Arc::from_raw(pointer.cast()), mode: PhantomData }
        }
    }
}

impl<M: Mode> Clone for Template<M> {
    fn clone(&self) -> Self {
        Self { stencil: Arc::clone(&self.stencil), mode: PhantomData }
    }
}

/// The sites of a function that is being assembled. They are numbered from 0, in the order added.
#[derive(Clone, Debug)]
pub struct Sites<M: Mode = Exclusive> {
    pub(super) draft: Draft,
    mode: PhantomData<M>,
}

impl<M: Mode> Sites<M> {
    /// No sites yet, for the function that `source` names. A `&str` will do.
    pub fn new(source: impl Into<Source>) -> Self {
        Self { draft: Draft { source: source.into(), ..Draft::default() }, mode: PhantomData }
    }

    /// Describes the function's frame, for [unwinders](crate::symbols::Symbols::unwind). A function
    /// in the VM's own memory is the VM's to describe.
    #[must_use]
    pub fn frame(mut self, frame: Frame) -> Self {
        self.draft.frame = frame;
        self
    }

    /// Says that the code from `offset` on is another function's, in the same buffer, until the next such
    /// offset. Logs, profilers and debuggers name it, and its sites, after `source`. For a function that is
    /// nested in another, give the outer one again where it goes on. They all share one frame's shape, and are
    /// freed together.
    pub fn begin_function(&mut self, offset: usize, source: impl Into<Source>) {
        self.draft.others.push((offset, source.into()));
    }

    /// Says that every call of the function at `offset` passes there, so gdb puts its breakpoint there and not
    /// at its first byte. For a backtrace to be right, choose a place where the frame has been set up.
    pub fn set_entry(&mut self, offset: usize) {
        self.draft.entries.push(offset);
    }

    /// Appends a site to an [`Assembler`] or a `CodeAsm`, and gives its number. A keyed site ignores `name`.
    pub fn emit(
        &mut self,
        asm: &mut impl AsMut<Assembler>,
        template: &Template<M>,
        name: Name,
        position: Position,
    ) -> usize {
        let asm: &mut Assembler = asm.as_mut();
        asm.align(template.alignment());
        asm.bytes(template.bytes());
        self.add(asm.offset() - template.bytes().len(), template, name, position)
    }

    /// As [`emit`](Self::emit), for dynasm-rs, a `Vec<u8>` or any other `buffer`, which has reached `offset`.
    pub fn emit_into(
        &mut self,
        offset: usize,
        buffer: &mut impl Extend<u8>,
        template: &Template<M>,
        name: Name,
        position: Position,
    ) -> usize {
        let padding: &[u8] = template.padding(offset);
        buffer.extend(padding.iter().chain(template.bytes()).copied());
        self.add(offset + padding.len(), template, name, position)
    }

    /// Records a site whose bytes another assembler has copied to `offset`, and gives its number.
    pub fn add(
        &mut self,
        offset: usize,
        template: &Template<M>,
        name: Name,
        position: Position,
    ) -> usize {
        let Stencil { cache, index: stencil, ref path, .. } = *template.stencil;
        let kind = path.form.kind;
        self.draft.calls_accessors |= path.form.calls_accessors;
        self.draft.sites.push(DraftSite { offset, kind, name, position, cache, stencil });
        self.draft.sites.len() - 1
    }

    /// Makes site `number` miss by jumping to the VM's own code at `offset` in the function.
    ///
    /// That code finds the site's operands as they were, and its [`SiteId`](crate::SiteId) in the first scratch
    /// register. It calls [`Cache::miss`](crate::Cache::miss) or
    /// [`Cache::offer`](crate::Cache::offer), and then goes on after the site. Accessors come this
    /// way too.
    ///
    /// At a call site that code is entered as the target would be. It calls
    /// [`Cache::miss_call`](crate::Cache::miss_call) or `offer`, and ends by jumping to the target.
    /// At an invalidation point it is the VM's exit, and finds every register as it was.
    pub fn set_slow_path(&mut self, number: usize, offset: usize) {
        self.draft.exits.push((number, Exit::SlowPath, offset));
    }

    /// Only in exclusive mode, since the site counts its passes in a plain word.
    pub(crate) fn add_fallback(&mut self, number: usize, offset: usize) {
        self.draft.exits.push((number, Exit::Fallback, offset));
    }

    /// How many bytes [`Cache::attach`](crate::Cache::attach) needs after the function's code.
    pub fn tail_size(&self) -> usize {
        self.draft.tail_size()
    }
}

impl Sites {
    /// Gives site `number` the code at `offset` in the function, which does its whole access with no
    /// cache. It takes the place of a [slow path](Self::set_slow_path).
    ///
    /// Once the site's misses stop teaching it anything, all but one in 512 or more jump straight there, so they
    /// cost next to nothing more than they would without the site. Like hits, they are neither logged
    /// nor counted. The others go to the host as usual. Any new map may wait that long to be learnt.
    ///
    /// That code finds the operands as they were, and goes on after the site. At a call site it is
    /// entered as the target would be, and ends by jumping to the target.
    pub fn set_fallback(&mut self, number: usize, offset: usize) {
        self.add_fallback(number, offset);
    }
}

//! Patchable code without inline caches.

use super::Sites;
use crate::api::{Cache, Host, Options};
use crate::case::{Layout, MapWord, Reason, Tag};
use crate::error::Error;
use crate::native::asm::{Assembled, Field, FieldType, Listing};
use crate::native::code::{Batch, Function};
use crate::os::Strategy;
use crate::site::Source;

/// The host of a cache that has no sites.
struct NoVm;

// SAFETY: with no sites, it is never asked anything.
unsafe impl Host for NoVm {}

/// Executable memory for the [patching assembler](crate::asm), for one thread.
///
/// ```
/// use icpatch::asm::{Assembler, Imm32};
/// use icpatch::iced_x86::{Code, Instruction, Register};
/// use icpatch::{CodeSpace, Options};
///
/// let mut asm = Assembler::new();
/// let answer = asm.patchable::<Imm32>(Instruction::with2(Code::Mov_r32_imm32, Register::EAX, 1));
/// asm.emit(Instruction::with(Code::Retnq));
///
/// let space = CodeSpace::new(Options::new())?;
/// let function = space.install(asm.finish()?, "answer")?;
/// // SAFETY: the code takes nothing, and returns a 32-bit integer.
/// let run: extern "C" fn() -> u32 = unsafe { function.as_fn() };
/// assert_eq!(run(), 1);
/// space.patch(&function, answer, 42)?;
/// assert_eq!(run(), 42);
/// # Ok::<(), icpatch::Error>(())
/// ```
#[derive(Debug)]
pub struct CodeSpace(Cache<NoVm>);

impl CodeSpace {
    /// Reserves the memory. It is an error if no strategy with executable memory works.
    pub fn new(options: Options) -> Result<Self, Error> {
        let strategy = options.code.strategy;
        let cache = Cache::new(Layout::new(Tag::none(), MapWord::bits32(0, 0)), NoVm, options)?;
        let reasons: Vec<_> = cache.fallbacks().map(|(it, why)| format!("{it}: {why}")).collect();
        match cache.strategy() {
            _ if strategy == Strategy::Data => Err(Error::NoExecutableMemory),
            Strategy::Data => Err(Error::Unavailable { strategy, reason: reasons.join("; ") }),
            _ => Ok(Self(cache)),
        }
    }

    /// The strategy in use: `Dual` or `Protect`.
    pub fn strategy(&self) -> Strategy {
        self.0.strategy()
    }

    /// Copies code into executable memory, where it never moves.
    pub fn install(
        &self,
        code: impl Into<Assembled>,
        source: impl Into<Source>,
    ) -> Result<Function, Error> {
        self.0.install(code, Sites::new(source))
    }

    /// Checks that `value` fits and that the instruction is as it was last written, then writes it,
    /// synchronises and logs. A patch that is refused changes nothing.
    pub fn patch<T: FieldType>(
        &self,
        function: &Function,
        field: Field<T>,
        value: T::Value,
    ) -> Result<(), Reason> {
        self.0.patch(function, field, value)
    }

    /// Does each patch of `batch` that passes its checks, in order, and gives each one's outcome.
    #[must_use = "a patch may have been refused"]
    pub fn apply(&self, batch: &Batch) -> Vec<Result<(), Reason>> {
        self.0.apply(batch)
    }

    /// Disassembles a function as it is now.
    pub fn listing(&self, function: &Function) -> Result<Listing, Error> {
        self.0.listing(function)
    }

    /// Fills a function with traps, and lets its memory be used again. That memory may go back to
    /// the system, so do not read it.
    ///
    /// # Safety
    /// No frame is in the function, and nothing enters it again.
    pub unsafe fn free(&self, function: &Function) -> Result<(), Error> {
        // SAFETY: `Cache::free` asks no more than this does.
        unsafe { self.0.free(function) }
    }

    /// As [`Cache::check_symbols`](crate::Cache::check_symbols).
    pub fn check_symbols(&self) -> Result<(), Error> {
        self.0.check_symbols()
    }

    /// As [`Cache::flush`](crate::Cache::flush).
    pub fn flush(&self) -> Result<(), Error> {
        self.0.flush()
    }
}

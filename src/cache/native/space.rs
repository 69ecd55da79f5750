//! Patchable code without inline caches.

use std::cell::RefCell;
use std::fmt;
use std::marker::PhantomData;

use crate::asm::{Assembled, Field, FieldType, Listing};
use crate::cache::Options;
use crate::code::{Batch, Code, Function, Origin, Plan, RawPatch};
use crate::error::Error;
use crate::model::{Reason, Source, Strategy};
use crate::trace::{Log, Stats, Tracer};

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
pub struct CodeSpace {
    code: RefCell<(Code, Log)>,
    tracer: Tracer,
    on_one_thread: PhantomData<*const ()>,
}

impl CodeSpace {
    /// Reserves the memory. It is an error if no strategy with executable memory works.
    pub fn new(options: Options) -> Result<Self, Error> {
        options.check().map_err(Error::InvalidOptions)?;
        let tracer = Tracer::new(options.sinks);
        let mut log = Log::new(tracer.is_listening());
        let (code, fallbacks) =
            Code::open(&options.code, false, true, Stats::new(false), &mut log)?;
        let space = Self { code: RefCell::new((code, log)), tracer, on_one_thread: PhantomData };
        let reasons: Vec<_> = fallbacks.iter().map(|(it, why)| format!("{it}: {why}")).collect();
        match (space.strategy(), options.code.strategy) {
            (Strategy::Data, Strategy::Data) => Err(Error::NoExecutableMemory),
            (Strategy::Data, strategy) => {
                Err(Error::Unavailable { strategy, reason: reasons.join("; ") })
            }
            _ => Ok(space),
        }
    }

    /// The sinks hear of a step after it, since they may use the space.
    #[inline(always)]
    fn step<T>(&self, step: impl FnOnce(&mut Code, &mut Log) -> T) -> T {
        let (result, events) = {
            let (code, log) = &mut *self.code.borrow_mut();
            code.begin_step(false, log);
            (step(code, log), log.take())
        };
        events.inspect(|events| self.tracer.emit(events));
        result
    }

    /// The strategy in use: `Dual` or `Protect`.
    pub fn strategy(&self) -> Strategy {
        self.step(|code, _| code.strategy())
    }

    /// Copies code into executable memory, where it never moves.
    pub fn install(
        &self,
        code: impl Into<Assembled>,
        source: impl Into<Source>,
    ) -> Result<Function, Error> {
        let plan = Plan { source: source.into(), ..Plan::default() };
        let origin = Origin::Assembled(code.into());
        self.step(|code, log| code.install(origin, &plan, [].into(), log))
    }

    /// Checks that `value` fits and that the instruction is as it was last written, then writes it,
    /// synchronises and logs. A patch that is refused changes nothing.
    #[inline]
    pub fn patch<T: FieldType>(
        &self,
        function: &Function,
        field: Field<T>,
        value: T::Value,
    ) -> Result<(), Reason> {
        self.step(|code, log| code.patch(RawPatch::new(function, field, value), log))
    }

    /// Does each patch of `batch` that passes its checks, in order, and gives each one's outcome.
    #[must_use = "a patch may have been refused"]
    pub fn apply(&self, batch: &Batch) -> Vec<Result<(), Reason>> {
        self.step(|code, log| code.apply(batch, log))
    }

    /// Disassembles a function as it is now.
    pub fn listing(&self, function: &Function) -> Result<Listing, Error> {
        self.step(|code, _| code.listing(function))
    }

    /// Fills a function with traps, and lets its memory be used again. That memory may go back to
    /// the system, so do not read it.
    ///
    /// # Safety
    /// No frame is in the function, and nothing enters it again.
    pub unsafe fn free(&self, function: &Function) -> Result<(), Error> {
        self.step(|code, log| {
            let dead = code.retire(code.resolve(function)?);
            code.free(vec![dead], log);
            Ok(())
        })
    }

    /// As [`Cache::check_symbols`](crate::Cache::check_symbols).
    pub fn check_symbols(&self) -> Result<(), Error> {
        self.step(|code, _| code.check_symbols())
    }

    /// As [`Cache::flush`](crate::Cache::flush).
    pub fn flush(&self) -> Result<(), Error> {
        self.tracer.flush()?;
        self.step(|code, _| code.flush())
    }
}

impl fmt::Debug for CodeSpace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CodeSpace").field("strategy", &self.strategy()).finish_non_exhaustive()
    }
}

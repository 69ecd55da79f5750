//! The patching assembler, without any inline cache.

mod errors;
mod fields;
mod others;
mod patches;
mod placing;

use icpatch::asm::Assembler;
use icpatch::iced_x86::{Code, Instruction};
use icpatch::{CodeSpace, Function, Options};
use test_support::STRATEGIES;

/// A code space of each strategy.
fn spaces() -> [CodeSpace; 2] {
    STRATEGIES.map(|strategy| {
        let space = CodeSpace::new(Options::new().strategy(strategy).code_limit(1 << 20)).unwrap();
        assert_eq!(space.strategy(), strategy);
        space
    })
}

/// Installs what `body` emits, followed by `ret`.
fn build<T>(space: &CodeSpace, body: impl FnOnce(&mut Assembler) -> T) -> (Function, T) {
    let mut asm = Assembler::new();
    let fields = body(&mut asm);
    asm.emit(Instruction::with(Code::Retnq));
    (space.install(asm.finish().unwrap(), "test").unwrap(), fields)
}

fn call(function: &Function, argument: u64) -> u64 {
    // SAFETY: every function of these tests has this type, and is given an argument that suits it.
    unsafe { function.as_fn::<extern "C" fn(u64) -> u64>()(argument) }
}

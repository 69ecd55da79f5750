//! Where a code space puts functions.

use icpatch::asm::Assembler;
use icpatch::{CodeSpace, Function, Options};

#[test]
fn functions_are_aligned_and_apart_and_their_space_merges_when_freed() {
    const LIMIT: usize = 4096;
    let space = CodeSpace::new(Options::new().code_limit(LIMIT)).unwrap();
    let install = |size: usize, alignment: usize| {
        let mut asm = Assembler::new();
        asm.align(alignment);
        asm.bytes(&vec![0xC3; size]);
        space.install(asm.finish().unwrap(), "test")
    };
    let requests = [(1, 1), (100, 64), (16, 16), (33, 256), (17, 1)];
    let mut functions = requests.map(|(size, alignment)| {
        let function = install(size, alignment).unwrap();
        assert!(function.size() >= size && function.address().is_multiple_of(alignment));
        function
    });
    assert!(install(LIMIT, 1).is_err());
    functions.sort_by_key(Function::address);
    assert!(functions.windows(2).all(|it| it[0].address() + it[0].size() <= it[1].address()));
    for at in [1, 3, 0, 4, 2] {
        // SAFETY: the functions never run.
        unsafe { space.free(&functions[at]) }.unwrap();
    }
    assert_eq!(install(LIMIT, 1).unwrap().address(), functions[0].address());
}

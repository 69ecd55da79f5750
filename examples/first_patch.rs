//! Emits a function with one load site, runs it until it is patched, and shows both versions.
//!
//! ```text
//! cargo run --example first_patch
//! ```

use std::io;

use icpatch::Register::{RAX, RDI};
use icpatch::asm::Assembler;
use icpatch::heap::{Heap, Value};
use icpatch::iced_x86::{Code, Instruction};
use icpatch::trace::Text;
use icpatch::{Cache, Form, Options, Position, Sites};

fn main() -> anyhow::Result<()> {
    // A VM brings a layout and a host. The reference heap has both.
    let heap = Heap::new();
    let cache = Cache::new(Heap::LAYOUT, &heap, Options::new().sink(Text::new(io::stdout())))?;

    // function get_y(point) { return point.y }
    let load = cache.template(Form::load(RDI, RAX))?;
    let (mut asm, mut sites) = (Assembler::new(), Sites::new("get_y"));
    asm.emit(Instruction::with(Code::Endbr64));
    let y = sites.emit(&mut asm, &load, heap.intern("y"), Position::new(1, 38));
    asm.emit(Instruction::with(Code::Retnq));
    let function = cache.install(asm.finish()?, sites)?;
    let site = function.sites()[y];

    // SAFETY: the code takes a value in rdi and returns one in rax. It is called only below, while
    // the cache lives, with objects of its heap.
    let get_y: extern "C" fn(Value) -> Value = unsafe { function.as_fn() };

    println!("Before:\n{}", cache.site_listing(site)?);
    // The first call warms the site up, the second patches it, and the third hits.
    for n in 1..=3 {
        let point = heap.object(&[("x", Value::int(n)), ("y", Value::int(10 * n))]);
        println!("get_y gave {:?}", get_y(point));
    }
    print!("\nAfter:\n{}", cache.site_listing(site)?);
    Ok(())
}

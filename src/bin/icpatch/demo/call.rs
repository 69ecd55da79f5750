//! The demo's call site, whose methods are two small functions.

use std::cell::Cell;

use anyhow::Result;
use icpatch::asm::CodeAsm;
use icpatch::heap::{Heap, Value};
use icpatch::iced_x86::code_asm::eax;
use icpatch::trace::Ring;
use icpatch::{Access, Action, Cache, Case, Form, Function, Host, Lookup, Name, Options, Position};
use icpatch::{Register, Sites, Target};

use super::page::Page;

/// Every object has one method, `f`, which is at this address.
struct OneMethod(Cell<usize>);

// SAFETY: receivers are values of the reference heap, and the method is retargeted when it changes.
unsafe impl Host for OneMethod {
    fn lookup(&self, _: &Lookup) -> Case {
        Case::new(Action::Call(Target::new(self.0.get())))
    }

    fn resolve(&self, _: &Cache<Self>, _: &Access) -> Target {
        Target::new(self.0.get())
    }

    fn name(&self, _: Name) -> String {
        "f".to_owned()
    }
}

/// A function that is the call site and a return, followed by a method that gives 1 and one that
/// gives 2; and those methods' addresses.
fn compile(cache: &Cache<OneMethod>) -> Result<(Function, [usize; 2])> {
    let (mut asm, mut sites) = (CodeAsm::new(), Sites::new("demo"));
    sites.emit(&mut asm, &cache.template(Form::call(Register::RDI))?, Name(0), Position::default());
    asm.ret()?;
    let mut methods = [0; 2];
    for (offset, result) in methods.iter_mut().zip(1..) {
        *offset = asm.offset();
        asm.mov(eax, result)?;
        asm.ret()?;
    }
    let function = cache.install(asm.finish()?, sites)?;
    let methods = methods.map(|offset| function.address() + offset);
    Ok((function, methods))
}

pub fn link_and_retarget(page: &mut Page, p: Value) -> Result<()> {
    let events = Ring::new(64);
    let cache =
        Cache::new(Heap::LAYOUT, OneMethod(Cell::new(0)), Options::new().sink(events.clone()))?;
    let (function, [first, second]) = compile(&cache)?;
    cache.host().0.set(first);
    let listing = || cache.site_listing(function.sites()[0]);
    let call = |_| {
        events.take();
        // SAFETY: the function takes a value of the reference heap, and returns an integer.
        let result = unsafe { function.as_fn::<extern "C" fn(Value) -> u64>()(p) };
        (format!("p.f() = {result}"), events.take())
    };

    let fresh = listing()?;
    page.heading("5. A call site for o.f()");
    page.paragraph("It starts as a jump to its miss code, with room behind it.");
    page.listing(&fresh, &fresh);
    page.results((0..3).map(call))?;
    page.paragraph("Now it is linked: a guard, and a direct call of the method.");
    let linked = listing()?;
    page.listing(&linked, &linked);

    cache.host().0.set(second);
    // SAFETY: both methods take the same arguments, and the host now gives the second.
    unsafe { cache.retarget(first, second) }?;
    page.paragraph(
        "When f is compiled again, one `retarget` changes its callers, and none misses.",
    );
    page.listing(&listing()?, &linked);
    page.results((0..1).map(call))
}

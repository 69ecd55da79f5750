//! What an operation that fails halfway leaves behind.

use std::io;
use std::ops::Range;

use icpatch::asm::Assembler;
use icpatch::{CodeSpace, Error, Form, Kind, Name, Options, Position, SiteId, Sites};
use icpatch::{Shared, Strategy, Validity, Writer};
use test_support::atomic_vm::{FIELD, Site, Style, Vm};
use test_support::logged;

use crate::interpose::{fail, recover};

#[test]
fn a_withdrawal_that_is_owed_to_a_freed_site_spares_its_successor() {
    let (vm, (options, log)) = (Vm::new(Style::Narrow), logged());
    let cache = vm.clone().open::<Shared>(options.strategy(Strategy::Dual)).unwrap();
    let template = cache.template(Form::callable(Kind::Load)).unwrap();
    let (mut asm, mut sites) = (Assembler::new(), Sites::new("two sites"));
    for _ in 0..2 {
        sites.emit(&mut asm, &template, Name(FIELD), Position::default());
    }
    let function = cache.install(asm.finish().unwrap(), sites).unwrap();
    let (thread, second): (_, SiteId) = (cache.register_thread(), function.sites()[1]);
    // SAFETY: the receiver is an object, and this thread is registered.
    unsafe { cache.miss(second, vm.receiver(vm.object(0, 0)), 0, 0) }.unwrap();

    fail("membarrier");
    assert!(matches!(cache.clear(second), Err(Error::StillCached(_))));
    recover();
    // SAFETY: it never runs.
    unsafe { cache.free(&function) }.unwrap();
    thread.safepoint();
    assert_eq!(cache.reclaim(), 0);

    let cell = Site::cell(Kind::Load, FIELD);
    cell.settles(&cache, &log, &[0], FIELD);
    cache.invalidate(Validity(0)).unwrap();
    cell.hits(&cache, &log, &[0], FIELD);
}

struct Refusing;

// SAFETY: it gives no pointer.
unsafe impl Writer for Refusing {
    fn open(&mut self, _: Range<usize>) -> io::Result<*mut u8> {
        Err(io::Error::from_raw_os_error(crate::interpose::ERRNO))
    }
}

#[test]
fn a_failed_attach_does_not_read_the_code_again() {
    let vm = Vm::new(Style::Narrow);
    let cache = vm.open::<Shared>(Options::new().strategy(Strategy::Dual)).unwrap();
    // It keeps the function's remains waiting.
    let _thread = cache.register_thread();
    let template = cache.template(Form::callable(Kind::Load)).unwrap();
    let mut sites = Sites::new("refused");
    sites.add(0, &template, Name(FIELD), Position::default());
    let mut code = memmap2::MmapMut::map_anon(4096).unwrap();
    code[..template.bytes().len()].copy_from_slice(template.bytes());
    let start = code.as_ptr() as usize;
    // SAFETY: the code is readable, and is never run.
    let error: Error = unsafe { cache.attach(start..start + 4096, sites, Refusing) }.unwrap_err();
    assert!(error.to_string().contains(&crate::cause("Writer::open")), "{error}");
    drop(code);
    assert!(matches!(cache.site_listing(SiteId::from_bits(0)), Err(Error::Gone)));
}

#[test]
fn an_empty_function_asks_nothing_of_the_system() {
    let space = CodeSpace::new(Options::new().strategy(Strategy::Protect)).unwrap();
    assert_eq!(space.install(Vec::new(), "empty").unwrap().address() % 4096, 0);
}

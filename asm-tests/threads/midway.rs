//! Hits in machine code that are paused while their site is cleared, and learns something else.

use icpatch::asm::Assembler;
use icpatch::iced_x86::Register::{RAX, RDI};
use icpatch::{Form, Map, Name, Options, Position, Shared, Sites};
use test_support::number_vm::{NARROW, Site, Vm};
use test_support::trap::{Registers, single_step};
use test_support::{Way, eager};

#[test]
fn an_old_routine_stays_within_its_front() {
    let policy = eager().max_cases(1).table_bits(12);
    let cache = Vm::open::<Shared>(NARROW, Options::new().policy(policy).own_stubs(0));
    let thread = cache.register_thread();
    let template = cache.template(Form::load(RDI, RAX)).unwrap();
    let (mut asm, mut sites) = (Assembler::new(), Sites::new("f"));
    sites.emit(&mut asm, &template, Name(7), Position::default());
    asm.bytes(&[0xC3]);
    sites.set_slow_path(0, asm.offset());
    asm.bytes(&[0x31, 0xC0, 0xC3]); // a miss gives 0
    let function = cache.install(asm.finish().unwrap(), sites).unwrap();
    let id = function.sites()[0];
    let objects = [1u64, 2].map(|map| [map, 1, 2, 3, 4, 5, 6, 7]);
    let teach = || {
        for it in &objects {
            // SAFETY: it is an object of the VM's.
            unsafe { cache.miss(id, it.as_ptr() as u64, 0, 0) }.unwrap();
        }
    };
    teach();
    for _ in 0..3 {
        thread.safepoint();
        cache.reclaim();
    }
    // SAFETY: the code takes an object, and gives a value.
    let run =
        || unsafe { function.as_fn::<extern "C" fn(u64) -> u64>()(objects[0].as_ptr() as u64) };
    assert_eq!(run(), 2);
    let (own, mut has_entered, mut has_paused) =
        (function.address()..function.address() + function.size(), false, false);
    let mut bucket = None;
    let between = |registers: &mut Registers| {
        // `lea r11, [r10 + r11 * 2]`, where r11 is the bucket.
        if has_paused {
            bucket =
                registers.is_at(&[0x4F, 0x8D, 0x1C, 0x5A]).then(|| registers.get(libc::REG_R11));
            return bucket.is_none();
        }
        let is_in = own.contains(&(registers.get(libc::REG_RIP) as usize));
        has_entered |= is_in;
        if has_entered && !is_in {
            has_paused = registers.is_at(&[0x4C, 0x89]); // the routine's first instruction
            cache.clear(id).unwrap();
            for name in 100..300 {
                let site = Site::new(&cache, Way::Code, Some(name));
                [1, 2].into_iter().for_each(|map| site.check(&cache, map, name));
            }
            teach();
        }
        true
    };
    let loaded = single_step(between, run);
    assert!(bucket.unwrap() < 128, "it read bucket {bucket:?} of a front that has 128");
    assert!([0, 2].contains(&loaded), "loaded {loaded}");
}

fn stopper(way: Way, maps: &[u64]) {
    for pause in 0..30 {
        let cache = Vm::open::<Shared>(NARROW, Options::new().policy(eager()));
        // SAFETY: no thread is registered.
        let _stopped = unsafe { cache.world_is_stopped() };
        let site = Site::new(&cache, way, Some(7));
        maps.iter().for_each(|&map| site.check(&cache, map, 7));
        let id = site.id(&cache).unwrap();
        let start = cache.site_listing(id).unwrap().address() as u64;
        let mut steps = 0;
        let between = |registers: &mut Registers| {
            steps += u32::from(steps > 0 || registers.get(libc::REG_RIP) == start);
            if steps > pause {
                std::thread::scope(|scope| {
                    scope.spawn(|| {
                        cache.clear(id).unwrap();
                        let case = icpatch::Case::field(icpatch::Slot::InObject(8 * 6));
                        // SAFETY: no object with that map reaches the site.
                        unsafe { cache.offer(cache.ticket(), id, Map(5), 0, &case) }.unwrap();
                    });
                });
            }
            steps <= pause
        };
        site.check_within(&cache, [*maps.last().unwrap(), 7], |load| single_step(between, load));
    }
}

#[test]
fn an_unregistered_stopper_keeps_its_inline_case() {
    stopper(Way::Code, &[1]);
}

#[test]
fn an_unregistered_stopper_keeps_its_stub() {
    stopper(Way::Code, &[1, 2]);
}

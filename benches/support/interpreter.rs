//! A register interpreter, with a hand-written monomorphic cache or with icpatch's cells.
//!
//! Both are the same loop. A program is little else than the instruction that is measured.

use std::arch::asm;
use std::cell::Cell;
use std::hint::cold_path;

use icpatch::{Access, Action, Cache, Case, Host, InlineCell, Key, Layout, Lookup, Map, MapWord};
use icpatch::{Name, Options, Slot, Strategy, Tag};

use super::workload::{Object, offset};

/// Where a loop starts in its cache line is worth more than the difference between the sides, so each
/// is compiled at every place that the compiler's alignment allows.
pub const PLACES: usize = 4;

/// Each object gets this many properties, and is then made anew.
const ADDED: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Field,
    Method,
    Add,
    New,
    Halt,
}

/// Its cache has its own position in the program, which is also the name that it asks for.
#[derive(Clone, Copy)]
struct Instruction {
    op: Op,
    receiver: u8,
    data: u8,
    cache: u32,
}

/// Integers have their low bit set. A map is 64 bits if `WIDE`, and counts the properties added.
struct Vm<const WIDE: bool> {
    measured: Op,
    misses: Cell<u64>,
}

impl<const WIDE: bool> Vm<WIDE> {
    const FIRST_MAP: u64 = if WIDE { 0x7f00_0000_0001 } else { 1 };

    /// # Safety
    /// `object` is the address of an `Object`.
    #[inline(always)]
    unsafe fn map(object: u64) -> u64 {
        // SAFETY: the caller's promise.
        unsafe { if WIDE { *(object as *const u64) } else { (*(object as *const u32)).into() } }
    }

    /// # Safety
    /// As `map`.
    #[inline(always)]
    unsafe fn set_map(object: u64, map: u64) {
        // SAFETY: the caller's promise.
        unsafe {
            if WIDE { *(object as *mut u64) = map } else { *(object as *mut u32) = map as u32 }
        }
    }

    fn method(name: u64) -> u64 {
        1 << 40 | name
    }

    /// The slot of `name`, and its method or the map that adding it leads to.
    fn find(&self, map: u64, name: u64) -> (u32, u64) {
        self.misses.set(self.misses.get() + 1);
        let word = if self.measured == Op::Method { Self::method(name) } else { map + 1 };
        (offset(1, name) as u32, word)
    }

    /// # Safety
    /// As `map`.
    unsafe fn access(&self, object: u64, (slot, word): (u32, u64), value: u64) -> u64 {
        let field = (object + u64::from(slot)) as *mut u64;
        // SAFETY: the caller's promise.
        unsafe {
            match self.measured {
                Op::Field => return *field,
                Op::Add => (*field, _) = (value, Self::set_map(object, word)),
                _ => {}
            }
        }
        word
    }
}

// SAFETY: every receiver is an `Object`, and what `find` says never changes.
unsafe impl<const WIDE: bool> Host for Vm<WIDE> {
    const FIXED_LAYOUT: Option<Layout> = Some(Layout::new(
        Tag::low_bits(1, 0),
        if WIDE { MapWord::bits64(0, 0) } else { MapWord::bits32(0, 0) },
    ));

    fn lookup(&self, lookup: &Lookup) -> Case {
        let Key::Name(Name(name)) = lookup.key() else { unreachable!() };
        let (slot, word) = self.find(lookup.map().0, name);
        let slot = Slot::InObject(slot.into());
        Case::new(match self.measured {
            Op::Field => Action::Field(slot),
            Op::Method => Action::Constant(word),
            _ => Action::Transition { slot, map: Map(word) },
        })
    }

    fn perform(&self, _: &Cache<Self>, access: &Access) -> u64 {
        let (object, value) = (access.receiver(), access.value().unwrap_or(0));
        // SAFETY: as above.
        unsafe { self.access(object, self.find(Self::map(object), access.key_word()), value) }
    }
}

/// # Safety
/// In each method, `at` is the position of such an instruction, and `receiver` is a value.
trait Caches<const WIDE: bool> {
    type Entry: Default;

    fn vm(&self) -> &Vm<WIDE>;
    unsafe fn field(&self, entry: &Self::Entry, at: u32, receiver: u64) -> u64;
    unsafe fn method(&self, entry: &Self::Entry, at: u32, receiver: u64) -> u64;
    unsafe fn add(&self, entry: &Self::Entry, at: u32, receiver: u64, value: u64);
}

impl<const WIDE: bool> Caches<WIDE> for Cache<Vm<WIDE>> {
    type Entry = InlineCell;

    fn vm(&self) -> &Vm<WIDE> {
        self.host()
    }

    #[inline(always)]
    unsafe fn field(&self, cell: &InlineCell, at: u32, receiver: u64) -> u64 {
        // SAFETY: the caller's promise. The cells outlive every use of the cache.
        unsafe { self.at(cell, move || Name(at.into())).load(receiver) }.value()
    }

    #[inline(always)]
    unsafe fn method(&self, cell: &InlineCell, at: u32, receiver: u64) -> u64 {
        // SAFETY: as above.
        unsafe { self.at(cell, move || Name(at.into())).load_method(receiver) }.value()
    }

    #[inline(always)]
    unsafe fn add(&self, cell: &InlineCell, at: u32, receiver: u64, value: u64) {
        // SAFETY: as above.
        unsafe { self.at(cell, move || Name(at.into())).store_new(receiver, value) };
    }
}

/// All that a hand-written cache holds. It has one sort of case, so it does not say which.
#[derive(Default)]
struct Entry<Word: Copy> {
    map: Cell<Word>,
    slot: Cell<u32>,
    word: Cell<u64>,
}

macro_rules! by_hand {
    ($wide:literal, $word:ty) => {
        impl Vm<$wide> {
            /// # Safety
            /// `receiver` is a value.
            #[inline(always)]
            unsafe fn hits(entry: &Entry<$word>, receiver: u64) -> bool {
                // SAFETY: a value with this tag is an object.
                receiver & 1 == 0 && unsafe { Self::map(receiver) } as $word == entry.map.get()
            }

            /// # Safety
            /// `object` is the address of an `Object`.
            #[cold]
            #[inline(never)]
            unsafe fn miss(&self, entry: &Entry<$word>, at: u32, object: u64, value: u64) -> u64 {
                // SAFETY: the caller's promise.
                unsafe {
                    let found = self.find(Self::map(object), at.into());
                    entry.map.set(Self::map(object) as $word);
                    entry.slot.set(found.0);
                    entry.word.set(found.1);
                    self.access(object, found, value)
                }
            }
        }

        impl Caches<$wide> for Vm<$wide> {
            type Entry = Entry<$word>;

            fn vm(&self) -> &Self {
                self
            }

            #[inline(always)]
            unsafe fn field(&self, entry: &Self::Entry, at: u32, receiver: u64) -> u64 {
                // SAFETY: the caller's promise; and the entry is right for its map.
                unsafe {
                    if Self::hits(entry, receiver) {
                        return *(receiver as *const u64).byte_add(entry.slot.get() as usize);
                    }
                    cold_path();
                    self.miss(entry, at, receiver, 0)
                }
            }

            #[inline(always)]
            unsafe fn method(&self, entry: &Self::Entry, at: u32, receiver: u64) -> u64 {
                // SAFETY: as above.
                unsafe {
                    if Self::hits(entry, receiver) {
                        return entry.word.get();
                    }
                    cold_path();
                    self.miss(entry, at, receiver, 0)
                }
            }

            #[inline(always)]
            unsafe fn add(&self, entry: &Self::Entry, at: u32, receiver: u64, value: u64) {
                // SAFETY: as above.
                unsafe {
                    if Self::hits(entry, receiver) {
                        *(receiver as *mut u64).byte_add(entry.slot.get() as usize) = value;
                        return Self::set_map(receiver, entry.word.get());
                    }
                    cold_path();
                    self.miss(entry, at, receiver, value);
                }
            }
        }
    };
}

by_hand!(false, u32);
by_hand!(true, u64);

/// Has the code after it start `PADDING` bytes into a cache line.
#[inline(always)]
pub fn place_loop<const PADDING: usize>() {
    // SAFETY: it does nothing.
    unsafe {
        asm!(".p2align 6", ".nops {}", const PADDING, options(nomem, nostack, preserves_flags))
    };
}

/// Runs `program`, and adds up what it loads. `PADDING` places the loop within its cache line.
///
/// # Safety
/// It ends in `Halt`, each of its caches is among `entries`, and its receivers are objects.
#[inline(never)]
unsafe fn interpret<const WIDE: bool, const PADDING: usize, C: Caches<WIDE>>(
    caches: &C,
    entries: &[C::Entry],
    program: &[Instruction],
    registers: &mut [u64; 256],
) -> u64 {
    place_loop::<PADDING>();
    let (mut pc, mut sum) = (program.as_ptr(), 0u64);
    loop {
        // SAFETY: the caller's promise.
        unsafe {
            let Instruction { op, receiver, data, cache } = *pc;
            pc = pc.add(1);
            let (receiver, entry) =
                (registers[receiver as usize], || entries.get_unchecked(cache as usize));
            match op {
                Op::Field => sum = sum.wrapping_add(caches.field(entry(), cache, receiver)),
                Op::Method => sum = sum.wrapping_add(caches.method(entry(), cache, receiver)),
                Op::Add => caches.add(entry(), cache, receiver, registers[data as usize]),
                Op::New => Vm::<WIDE>::set_map(receiver, Vm::<WIDE>::FIRST_MAP),
                Op::Halt => return sum,
            }
        }
    }
}

/// Runs `sites` warm instructions once each, over four objects, and checks what they did.
fn warm<const WIDE: bool, C: Caches<WIDE>>(caches: C, sites: usize, place: usize) -> impl FnMut() {
    const VALUE: u8 = 4;
    let (op, first_map) = (caches.vm().measured, Vm::<WIDE>::FIRST_MAP);
    let mut program: Vec<Instruction> = Vec::new();
    for site in 0..sites {
        let (receiver, cache) = ((site / ADDED % 4) as u8, site as u32);
        if op == Op::Add && site % ADDED == 0 {
            program.push(Instruction { op: Op::New, receiver, data: 0, cache: 0 });
        }
        program.push(Instruction { op, receiver, data: VALUE, cache });
    }
    program.push(Instruction { op: Op::Halt, ..program[0] });
    let object: Object = std::array::from_fn(|at| first_map + 1000 * at as u64);
    let mut objects = Box::new([object; 4]);
    let loaded = |name: u64| match op {
        Op::Field => object[offset(1, name) as usize / 8],
        Op::Method => Vm::<WIDE>::method(name),
        _ => 0,
    };
    let sum: u64 = (0..sites as u64).map(loaded).sum();
    let last_map = first_map + if op == Op::Add { ADDED as u64 } else { 0 };
    let entries: Vec<C::Entry> = (0..sites).map(|_| C::Entry::default()).collect();
    let interpret: [_; PLACES] = [
        interpret::<WIDE, 16, C>,
        interpret::<WIDE, 32, C>,
        interpret::<WIDE, 48, C>,
        interpret::<WIDE, 64, C>,
    ];
    let mut registers = [43; 256];
    let mut run = move || {
        registers.iter_mut().zip(&mut *objects).for_each(|(at, it)| *at = it.as_mut_ptr() as u64);
        // SAFETY: the program was made for these entries and registers.
        let computed = unsafe { interpret[place](&caches, &entries, &program, &mut registers) };
        assert_eq!([computed, objects[0][0]], [sum, last_map]);
        assert!(op != Op::Add || objects[0][offset(1, 0) as usize / 8] == 43);
        caches.vm().misses.get()
    };
    let misses = [(); 3].map(|()| run())[2];
    move || assert_eq!(run(), misses, "a warm site missed")
}

macro_rules! sides {
    ($wide:literal, $op:expr, $sites:expr, $place:expr) => {{
        let vm = || Vm::<$wide> { measured: $op, misses: Cell::new(0) };
        let (layout, options) = (Vm::<$wide>::FIXED_LAYOUT.unwrap(), Options::new());
        let cache = Cache::new(layout, vm(), options.strategy(Strategy::Data)).unwrap();
        [Box::new(warm(cache, $sites, $place)), Box::new(warm(vm(), $sites, $place))]
    }};
}

/// icpatch's side and the hand-written one.
pub fn sides(op: Op, is_wide: bool, sites: usize, place: usize) -> [Box<dyn FnMut()>; 2] {
    if is_wide { sides!(true, op, sites, place) } else { sides!(false, op, sites, place) }
}

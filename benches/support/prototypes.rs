//! An interpreter like that of `interpreter.rs`, whose methods are fields of a prototype, and some of whose
//! instructions move 16-byte values.

use std::cell::Cell;
use std::hint::cold_path;

use icpatch::{Access, Action, Cache, Case, Host, InlineCell, Key, Layout, Lookup, Map, MapWord};
use icpatch::{Name, Options, Slot, Tag};

use super::interpreter::{PLACES, place_loop};

/// Each object has this many properties, or gets them and is then made anew.
const FIELDS: usize = 8;
const FIRST_MAP: u64 = 0x7f00_0000_0001;

type Wide = [u64; 2];
/// The first value is the map.
type Object = [Wide; 1 + FIELDS];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    /// A word in the prototype, at an instruction that expects one.
    Inherited,
    /// The same, at one that expects an own field.
    UnexpectedInherited,
    WideField,
    /// A value in the prototype.
    WideMethod,
    WideAdd,
    New,
    Halt,
}

/// The position of its cache is also the name that it asks for.
#[derive(Clone, Copy)]
struct Instruction {
    op: Op,
    receiver: u8,
    data: u8,
    cache: u32,
}

struct Vm {
    measured: Op,
    prototype: Box<Object>,
    misses: Cell<u64>,
}

/// All that a hand-written cache holds. It has one sort of case, so it does not say which.
#[derive(Default)]
struct Entry {
    map: Cell<u64>,
    slot: Cell<u32>,
    /// The holder, or the new map.
    word: Cell<u64>,
}

impl Vm {
    /// The slot of `name`, and its holder or the map that adding it leads to.
    fn find(&self, map: u64, name: u64) -> (u32, u64) {
        self.misses.set(self.misses.get() + 1);
        let word =
            if self.measured == Op::WideAdd { map + 1 } else { self.prototype.as_ptr() as u64 };
        (16 * (1 + name as u32 % FIELDS as u32), word)
    }

    /// What an instruction gets: a word, or the address of a wide value.
    ///
    /// # Safety
    /// `object` is the address of an `Object`.
    #[inline(always)]
    unsafe fn access(op: Op, object: u64, slot: u32, word: impl Fn() -> u64) -> u64 {
        // SAFETY: the caller's promise.
        unsafe {
            match op {
                Op::Inherited | Op::UnexpectedInherited => {
                    return *((word() + u64::from(slot)) as *const u64);
                }
                Op::WideMethod => return word() + u64::from(slot),
                Op::WideAdd => *(object as *mut u64) = word(),
                _ => {}
            }
        }
        object + u64::from(slot)
    }

    /// # Safety
    /// As `access`.
    #[cold]
    #[inline(never)]
    unsafe fn miss(&self, entry: &Entry, name: u64, object: u64) -> u64 {
        // SAFETY: the caller's promise.
        unsafe {
            let map = *(object as *const u64);
            let (slot, word) = self.find(map, name);
            (_, _, _) = (entry.map.set(map), entry.slot.set(slot), entry.word.set(word));
            Self::access(self.measured, object, slot, || word)
        }
    }
}

// SAFETY: every receiver is an `Object`, and what `find` says never changes.
unsafe impl Host for Vm {
    const FIXED_LAYOUT: Option<Layout> =
        Some(Layout::new(Tag::low_bits(1, 0), MapWord::bits64(0, 0)));

    fn lookup(&self, lookup: &Lookup) -> Case {
        let Key::Name(Name(name)) = lookup.key() else { unreachable!() };
        let (slot, word) = self.find(lookup.map().0, name);
        let slot = Slot::InObject(slot.into());
        Case::new(match self.measured {
            Op::WideField => Action::Field(slot),
            Op::WideAdd => Action::Transition { slot, map: Map(word) },
            _ => Action::Inherited { holder: word, slot },
        })
    }

    fn perform(&self, _: &Cache<Self>, access: &Access) -> u64 {
        // SAFETY: as above.
        unsafe { self.miss(&Entry::default(), access.key_word(), access.receiver()) }
    }
}

trait Caches {
    type Entry: Default;

    fn vm(&self) -> &Vm;

    /// # Safety
    /// `entry` is that of an instruction `op` for the name `at`, and `receiver` is an object.
    unsafe fn run(&self, op: Op, entry: &Self::Entry, at: u32, receiver: u64) -> u64;
}

impl Caches for Cache<Vm> {
    type Entry = InlineCell;

    fn vm(&self) -> &Vm {
        self.host()
    }

    #[inline(always)]
    unsafe fn run(&self, op: Op, cell: &InlineCell, at: u32, receiver: u64) -> u64 {
        let at = self.at(cell, move || Name(at.into()));
        // SAFETY: the caller's promise. The cells outlive every use of the cache.
        let answer = unsafe {
            match op {
                Op::Inherited => at.load_inherited(receiver),
                Op::UnexpectedInherited => at.load(receiver),
                Op::WideField => at.address(receiver),
                Op::WideMethod => at.inherited_address(receiver),
                _ => at.write_address_new(receiver),
            }
        };
        answer.value()
    }
}

impl Caches for Vm {
    type Entry = Entry;

    fn vm(&self) -> &Self {
        self
    }

    #[inline(always)]
    unsafe fn run(&self, op: Op, entry: &Entry, at: u32, receiver: u64) -> u64 {
        // SAFETY: the caller's promise; and the entry is right for its map.
        unsafe {
            if receiver & 1 == 0 && *(receiver as *const u64) == entry.map.get() {
                return Self::access(op, receiver, entry.slot.get(), || entry.word.get());
            }
            cold_path();
            self.miss(entry, at.into(), receiver)
        }
    }
}

/// Runs `program`, and adds up the words that it loads. `PADDING` places the loop within its cache line.
///
/// It has one handler for the two loads of a word, which the hand-written side's compiler would make of them anyway.
///
/// # Safety
/// It ends in `Halt`, each of its caches is among `entries`, and its receivers are objects.
#[inline(never)]
unsafe fn interpret<const PADDING: usize, const IS_EXPECTED: bool, C: Caches>(
    caches: &C,
    entries: &[C::Entry],
    program: &[Instruction],
    registers: &mut [Wide; 256],
) -> u64 {
    place_loop::<PADDING>();
    let (mut pc, mut sum) = (program.as_ptr(), 0u64);
    loop {
        // SAFETY: the caller's promise.
        unsafe {
            let Instruction { op, receiver, data, cache } = *pc;
            pc = pc.add(1);
            let (receiver, data) = (registers[receiver as usize][0], data as usize);
            macro_rules! run {
                ($op:ident) => {
                    caches.run(Op::$op, entries.get_unchecked(cache as usize), cache, receiver)
                };
            }
            match op {
                Op::Inherited | Op::UnexpectedInherited => {
                    let word =
                        if IS_EXPECTED { run!(Inherited) } else { run!(UnexpectedInherited) };
                    sum = sum.wrapping_add(word);
                }
                Op::WideField => registers[data] = *(run!(WideField) as *const Wide),
                Op::WideMethod => registers[data] = *(run!(WideMethod) as *const Wide),
                Op::WideAdd => {
                    // A miss may collect, so the value is read after it.
                    let slot = run!(WideAdd) as *mut Wide;
                    *slot = registers[data];
                }
                Op::New => *(receiver as *mut u64) = FIRST_MAP,
                Op::Halt => return sum,
            }
        }
    }
}

fn new_object(first: u64) -> Object {
    std::array::from_fn(|at| [first + 1000 * at as u64, at as u64])
}

/// Runs `sites` warm instructions once each, over four objects, and checks what they did.
fn warm<const IS_EXPECTED: bool, C: Caches>(caches: C, sites: usize, place: usize) -> impl FnMut() {
    const VALUES: usize = 4;
    let (op, prototype) = (caches.vm().measured, *caches.vm().prototype);
    let mut program: Vec<Instruction> = Vec::new();
    for site in 0..sites {
        let (receiver, data) = ((site / FIELDS % 4) as u8, (VALUES + site % FIELDS) as u8);
        if op == Op::WideAdd && site % FIELDS == 0 {
            program.push(Instruction { op: Op::New, receiver, data, cache: 0 });
        }
        program.push(Instruction { op, receiver, data, cache: site as u32 });
    }
    program.push(Instruction { op: Op::Halt, ..program[0] });
    let entries: Vec<C::Entry> = (0..sites).map(|_| C::Entry::default()).collect();
    let interpret: [_; PLACES] = [
        interpret::<16, IS_EXPECTED, C>,
        interpret::<32, IS_EXPECTED, C>,
        interpret::<48, IS_EXPECTED, C>,
        interpret::<64, IS_EXPECTED, C>,
    ];
    let (mut objects, mut registers) =
        (Box::new([new_object(FIRST_MAP); 4]), Box::new([[43; 2]; 256]));
    registers.iter_mut().zip(&mut *objects).for_each(|(at, it)| at[0] = it.as_mut_ptr() as u64);
    let sum: u64 = (0..sites).map(|name| prototype[1 + name % FIELDS][0]).sum();
    let mut run = move || {
        // SAFETY: the program was made for these entries and registers.
        let computed = unsafe { interpret[place](&caches, &entries, &program, &mut registers) };
        match op {
            Op::Inherited | Op::UnexpectedInherited => assert_eq!(computed, sum),
            Op::WideMethod => assert_eq!(registers[VALUES], prototype[1]),
            _ => assert_eq!(registers[VALUES], objects[0][1]),
        }
        caches.vm().misses.get()
    };
    let misses = [(); 3].map(|()| run())[2];
    move || assert_eq!(run(), misses, "a warm site missed")
}

/// icpatch's side and the hand-written one.
pub fn sides(op: Op, sites: usize, place: usize) -> [Box<dyn FnMut()>; 2] {
    let vm = || Vm { measured: op, prototype: Box::new(new_object(7)), misses: Cell::new(0) };
    let cache = Cache::new(Vm::FIXED_LAYOUT.unwrap(), vm(), Options::new()).unwrap();
    let ours: Box<dyn FnMut()> = match op {
        Op::UnexpectedInherited => Box::new(warm::<false, _>(cache, sites, place)),
        _ => Box::new(warm::<true, _>(cache, sites, place)),
    };
    [ours, Box::new(warm::<true, _>(vm(), sites, place))]
}

//! The mix, with a third of its sites method calls and a tenth stores that add a property.

use std::cell::Cell;

use dynasmrt::x64::X64Relocation;
use dynasmrt::{DynamicLabel, DynasmApi, DynasmLabelApi, VecAssembler, dynasm};
use icpatch::Register::{RAX, RBX, RDI};
use icpatch::{Access, Action, Cache, Case, Form, Host, Key, Lookup, Map, Name, Options, Position};
use icpatch::{Room, Sites, Slot, Target};

use super::ours::{self, MAP32, MAP64};
use super::workload::{Code, Flow, MAPS, Object, Workload, frame, offset};

type Asm = VecAssembler<X64Relocation>;

const METHODS: usize = 64;
const METHOD_SIZE: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Op {
    Load,
    Call,
    /// To a new object, which has the map of the row's receiver.
    Add,
}

fn op_of(site: usize) -> Op {
    match fastrand::Rng::with_seed(site as u64).usize(..30) {
        0..10 => Op::Call,
        10..13 => Op::Add,
        _ => Op::Load,
    }
}

#[derive(Clone, Copy, Default)]
pub struct Variant {
    pub is_wide: bool,
    /// All the maps at a site have the same method, so that its target is predictable.
    pub inherits: bool,
}

impl Variant {
    /// The method returns this number.
    fn method_of(self, map: u64, site: usize) -> usize {
        let own: usize = if self.inherits { 0 } else { map as usize };
        (own + fastrand::Rng::with_seed(!site as u64).usize(..METHODS)) % METHODS
    }
}

fn extended(map: u64) -> u64 {
    map + MAPS as u64
}

#[derive(Default)]
struct Vm {
    variant: Variant,
    methods: Cell<usize>,
    misses: Cell<u64>,
}

impl Vm {
    fn target(&self, map: u64, site: usize) -> Target {
        Target::new(self.methods.get() + METHOD_SIZE * self.variant.method_of(map, site))
    }

    /// The receiver of an access that has missed, its map, and the site.
    fn miss(&self, access: &Access) -> (*mut u64, u64, usize) {
        self.misses.update(|misses| misses + 1);
        let object = access.receiver() as *mut u64;
        // SAFETY: every receiver is an `Object`.
        (object, unsafe { *object }, access.key_word() as usize)
    }
}

// SAFETY: each case depends on the map and the name alone, and nothing ever changes.
unsafe impl Host for Vm {
    fn lookup(&self, lookup: &Lookup) -> Case {
        self.misses.update(|misses| misses + 1);
        let (Key::Name(Name(name)), Map(map)) = (lookup.key(), lookup.map()) else {
            unreachable!()
        };
        let slot = Slot::InObject(offset(map, name).into());
        Case::new(match op_of(name as usize) {
            Op::Load => Action::Field(slot),
            Op::Call => Action::Call(self.target(map, name as usize)),
            Op::Add => Action::Transition { slot, map: Map(extended(map)) },
        })
    }

    fn perform(&self, _: &Cache<Self>, access: &Access) -> u64 {
        let (object, map, site) = self.miss(access);
        // SAFETY: the offset is within an `Object`.
        unsafe {
            let field = object.byte_add(offset(map, site as u64) as usize);
            access.value().inspect(|&value| (*field, *object) = (value, extended(map)));
            *field
        }
    }

    fn resolve(&self, _: &Cache<Self>, access: &Access) -> Target {
        let (_, map, site) = self.miss(access);
        self.target(map, site)
    }
}

/// The sum that all the rows give, and what they leave in the new object.
fn expected(workload: &Workload, variant: Variant) -> (u64, Object) {
    let (mut sum, mut new): (u64, Object) = Default::default();
    for row in &workload.rows {
        for (site, &receiver) in row.iter().enumerate() {
            // SAFETY: the workload keeps its objects.
            let object: &Object = unsafe { &*(receiver as *const Object) };
            let (map, field) = (object[0], offset(object[0], site as u64) as usize / 8);
            sum += match op_of(site) {
                Op::Load => object[field],
                Op::Call => variant.method_of(map, site) as u64,
                Op::Add => {
                    (new[0], new[field]) = (extended(map), row.as_ptr() as u64);
                    new[0]
                }
            };
        }
    }
    (sum, new)
}

/// The methods, and then a function with `site` for each site. `data` goes in `rbp`.
fn assemble(
    workload: &Workload,
    (new, data): (*mut Object, *const u64),
    mut site: impl FnMut(&mut Asm, usize),
) -> Asm {
    let mut asm = Asm::new(0);
    (0..METHODS as i32)
        .for_each(|it| dynasm!(asm; .arch x64; mov eax, it; ret; .align METHOD_SIZE));
    dynasm!(asm; .arch x64; push r13; mov r13, QWORD new as i64; call >body; pop r13; ret; body:);
    frame::enter(&mut asm);
    dynasm!(asm; .arch x64; mov rbp, QWORD data as i64);
    for number in 0..workload.sites() {
        frame::before_site(&mut asm, Flow::Rows, number);
        if op_of(number) == Op::Add {
            dynasm!(asm; .arch x64; mov rax, [rdi]; mov rdi, r13; mov [rdi], rax);
        }
        site(&mut asm, number);
        if op_of(number) == Op::Add {
            dynasm!(asm; .arch x64; mov eax, [rdi]);
        }
        frame::after_site(&mut asm, Flow::Rows);
    }
    frame::leave(&mut asm, Flow::Rows);
    asm
}

/// Installs the code, and gives a way to run and check it.
fn install(
    workload: &Workload,
    cache: Cache<Vm>,
    (asm, sites): (Asm, Sites),
    new: Box<Cell<Object>>,
) -> (usize, impl FnMut() -> u64) {
    let start = cache.install(asm.finalize().unwrap(), sites).unwrap().address();
    cache.host().methods.set(start);
    // SAFETY: `assemble` makes a System V function, and the closure keeps its cache.
    let code: Code = unsafe { std::mem::transmute(start + METHODS * METHOD_SIZE) };
    let expected = expected(workload, cache.host().variant);
    let run = move || {
        new.take();
        let sum: u64 = workload.rows.iter().map(|row| code(row.as_ptr())).sum();
        assert_eq!((sum, new.get()), expected, "generated code computed a wrong value");
        cache.host().misses.get()
    };
    (start, run)
}

fn open(variant: Variant) -> Cache<Vm> {
    Cache::new(
        if variant.is_wide { MAP64 } else { MAP32 },
        Vm { variant, ..Vm::default() },
        Options::new(),
    )
    .unwrap()
}

/// Default settings, but that a store has room for a transition.
pub fn patched(workload: &Workload, variant: Variant) -> impl FnMut() {
    let (cache, new, mut sites) =
        (open(variant), Box::<Cell<Object>>::default(), Sites::new("mix"));
    let forms =
        [Form::load(RDI, RAX), Form::call(RDI), Form::store(RDI, RBX).room_for(Room::Transition)];
    let templates = forms.map(|form| cache.template(form).unwrap());
    let asm = assemble(workload, (new.as_ptr(), std::ptr::null()), |asm, site| {
        let template = &templates[op_of(site) as usize];
        sites.add(asm.offset().0, template, Name(site as u64), Position::default());
        asm.extend(template.bytes());
    });
    let (_, mut run) = install(workload, cache, (asm, sites), new);
    ours::warm_up(workload, &mut run);
    let misses: u64 = run();
    move || assert_eq!(run(), misses, "a warm site missed")
}

/// A data cache that is written for this workload, and filled beforehand.
///
/// A site's cell is dense, and holds its case if it has just one. Otherwise it never matches, so that
/// its branch is predictable, and the site calls a routine for its op. That finds the case with no
/// search, by a perfect hash of the site's own, however many maps it has. A map and an offset share a
/// word.
pub fn data_cache(workload: &Workload, variant @ Variant { is_wide, .. }: Variant) -> impl FnMut() {
    // The cells, then the factor and the shift of each row, followed by that row.
    let map_words: usize = 1 + usize::from(is_wide);
    let cell_words = |site: usize| {
        if op_of(site) == Op::Call { 2 } else { map_words + usize::from(op_of(site) == Op::Add) }
    };
    let cells: Vec<usize> = (0..=workload.sites())
        .scan(0, |next, site| Some(std::mem::replace(next, *next + cell_words(site))))
        .collect();
    let mut data: Vec<u64> = vec![0; cells[workload.sites()]];
    let (mut rows, mut targets) = (vec![0; workload.sites()], Vec::new());
    for (site, maps) in workload.maps.iter().enumerate() {
        let (op, at) = (op_of(site), |map: u64| offset(map, site as u64) as u64);
        let mut operand = |data: &mut [u64], place: usize, map: u64| match op {
            Op::Load => {}
            Op::Add => data[place] = extended(map),
            Op::Call => {
                data[place] = (METHOD_SIZE * variant.method_of(map, site)) as u64;
                targets.push(place);
            }
        };
        if let [map] = maps[..] {
            let guard = if is_wide { [map, at(map)] } else { [map | at(map) << 32, 0] };
            data[cells[site]..][..map_words].copy_from_slice(&guard[..map_words]);
            operand(&mut data, cells[site + 1] - 1, map);
            continue;
        }
        let (factor, shift) = perfect_hash(maps);
        let (row, width) = (data.len().next_multiple_of(2), 1 + usize::from(op != Op::Load));
        data.resize(row + 2 + (width << (64 - shift)), 0);
        (rows[site], data[row], data[row + 1]) = (row, factor, shift.into());
        for &map in maps {
            let place = row + 2 + width * (map.wrapping_mul(factor) >> shift) as usize;
            data[place] = map << 16 | at(map);
            operand(&mut data, place + 1, map);
        }
    }

    let (new, mut labels) = (Box::<Cell<Object>>::default(), Vec::new());
    let mut asm = assemble(workload, (new.as_ptr(), data.as_ptr()), |asm, site| {
        let [slow, done] = [(); 2].map(|()| asm.new_dynamic_label());
        test_cell(asm, op_of(site), is_wide, 8 * cells[site] as i32, slow);
        dynasm!(asm; .arch x64; =>done);
        labels.push([slow, done]);
    });
    let routines = [(); 3].map(|()| asm.new_dynamic_label());
    for (site, [slow, done]) in labels.into_iter().enumerate() {
        let (row, routine) = (8 * rows[site] as i32, routines[op_of(site) as usize]);
        dynasm!(asm; .arch x64; =>slow; lea rsi, [rbp + row]; call =>routine; jmp =>done);
    }
    for op in [Op::Load, Op::Call, Op::Add] {
        dynasm!(asm; .arch x64; .align 64; =>routines[op as usize]);
        search_row(&mut asm, op, is_wide);
    }
    let (start, mut run) = install(workload, open(variant), (asm, Sites::new("mix")), new);
    targets.into_iter().for_each(|place| data[place] += start as u64);
    move || {
        std::hint::black_box(&data);
        run();
    }
}

/// A factor and a shift that part `maps`, in as small a row as a short search finds.
fn perfect_hash(maps: &[u64]) -> (u64, u32) {
    let mut random = fastrand::Rng::with_seed(4);
    let least: u32 = maps.len().next_power_of_two().ilog2();
    let mut tries = (0..).map(|tried| (random.u64(..), 64 - least - tried / 1000));
    let parts = |&(factor, shift): &(u64, u32)| {
        let places =
            maps.iter().fold(0u128, |set, map| set | 1 << (map.wrapping_mul(factor) >> shift));
        places.count_ones() as usize == maps.len()
    };
    tries.find(parts).unwrap()
}

fn test_cell(asm: &mut Asm, op: Op, is_wide: bool, cell: i32, slow: DynamicLabel) {
    let (at, new_map) = if is_wide { (cell + 8, cell + 16) } else { (cell + 4, cell + 8) };
    if is_wide {
        dynasm!(asm; .arch x64; mov rcx, [rbp + cell]; cmp rcx, [rdi]; jne =>slow);
    } else {
        dynasm!(asm; .arch x64; mov ecx, [rbp + cell]; cmp ecx, [rdi]; jne =>slow);
    }
    match op {
        Op::Load => dynasm!(asm; .arch x64; mov ecx, [rbp + at]; mov rax, [rdi + rcx]),
        Op::Call => dynasm!(asm; .arch x64; call QWORD [rbp + cell + 8]),
        Op::Add => {
            dynasm!(asm; .arch x64; mov ecx, [rbp + at]; mov [rdi + rcx], rbx; mov rcx, [rbp + new_map]);
            set_map(asm, is_wide);
        }
    }
}

/// The row is in `rsi`.
fn search_row(asm: &mut Asm, op: Op, is_wide: bool) {
    if is_wide {
        dynasm!(asm; .arch x64; mov rdx, [rdi]);
    } else {
        dynasm!(asm; .arch x64; mov edx, [rdi]);
    }
    dynasm!(asm; .arch x64; mov r8, [rsi]; mov ecx, [rsi + 8]; imul r8, rdx; shr r8, cl);
    if op != Op::Load {
        dynasm!(asm; .arch x64; add r8, r8);
    }
    dynasm!(asm; .arch x64; mov rax, [rsi + r8 * 8 + 16]; movzx ecx, ax; sar rax, 16; cmp rax, rdx; jne >miss);
    match op {
        Op::Load => dynasm!(asm; .arch x64; mov rax, [rdi + rcx]; ret),
        Op::Call => dynasm!(asm; .arch x64; jmp QWORD [rsi + r8 * 8 + 24]),
        Op::Add => {
            dynasm!(asm; .arch x64; mov [rdi + rcx], rbx; mov rcx, [rsi + r8 * 8 + 24]);
            set_map(asm, is_wide);
            dynasm!(asm; .arch x64; ret);
        }
    }
    dynasm!(asm; .arch x64; miss:; ud2);
}

fn set_map(asm: &mut Asm, is_wide: bool) {
    if is_wide {
        dynasm!(asm; .arch x64; mov [rdi], rcx);
    } else {
        dynasm!(asm; .arch x64; mov [rdi], ecx);
    }
}

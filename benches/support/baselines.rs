//! What a VM would do instead, each written to be as fast as it can be.

use dynasmrt::x64::Assembler;
use dynasmrt::{AssemblyOffset, DynamicLabel, DynasmApi, DynasmLabelApi, dynasm};
use rustc_hash::FxHashMap;

use super::workload::{Code, Flow, Workload, frame, offset};

/// Assembles a function with `site` for each site, and `tail` after it. `data` goes in `rbp`.
pub fn function(
    workload: &Workload,
    data: usize,
    mut site: impl FnMut(&mut Assembler, usize, [DynamicLabel; 2]),
    tail: impl FnOnce(&mut Assembler, &[[DynamicLabel; 2]]),
) -> impl FnMut() {
    let mut asm = Assembler::new().unwrap();
    let labels: Vec<[DynamicLabel; 2]> =
        (0..workload.sites()).map(|_| [asm.new_dynamic_label(), asm.new_dynamic_label()]).collect();
    frame::enter(&mut asm);
    dynasm!(asm; .arch x64; mov rbp, QWORD data as i64);
    for (number, &[slow, done]) in labels.iter().enumerate() {
        frame::before_site(&mut asm, workload.flow, number);
        site(&mut asm, number, [slow, done]);
        dynasm!(asm; .arch x64; =>done);
        frame::after_site(&mut asm, workload.flow);
    }
    frame::leave(&mut asm, workload.flow);
    tail(&mut asm, &labels);
    let buffer = asm.finalize().unwrap();
    move || {
        // SAFETY: `frame` makes a System V function, and the closure keeps its memory.
        workload
            .run(unsafe { std::mem::transmute::<*const u8, Code>(buffer.ptr(AssemblyOffset(0))) })
    }
}

/// Tests the (map, offset) pair at `rbp + cell`, and loads the field.
fn test_pair(asm: &mut Assembler, flow: Flow, cell: i32, slow: DynamicLabel) {
    dynasm!(asm; .arch x64; mov ecx, [rbp + cell]);
    if flow == Flow::Chain {
        dynasm!(asm; .arch x64; cmp ecx, [rax]; jne =>slow; mov ecx, [rbp + cell + 4]; mov rax, [rax + rcx]);
    } else {
        dynasm!(asm; .arch x64; cmp ecx, [rdi]; jne =>slow; mov ecx, [rbp + cell + 4]; mov rax, [rdi + rcx]);
    }
}

/// Puts the receiver in `rdi`, which an earlier call may have changed.
pub fn pass_receiver(asm: &mut Assembler, flow: Flow) {
    match flow {
        Flow::Chain => dynasm!(asm; .arch x64; mov rdi, rax),
        Flow::Sum => dynasm!(asm; .arch x64; mov rdi, rbx),
        Flow::Rows => {}
    }
}

/// No check at all, and a one-byte displacement: the limit.
pub fn unchecked(workload: &Workload) -> impl FnMut() {
    let site = |asm: &mut Assembler, site: usize, _| {
        let at = offset(workload.maps[site][0], site as u64) as i8;
        match workload.flow {
            Flow::Chain => dynasm!(asm; .arch x64; mov rax, [BYTE rax + at]),
            Flow::Sum | Flow::Rows => dynasm!(asm; .arch x64; mov rax, [BYTE rdi + at]),
        }
    };
    function(workload, 0, site, |_, _| ())
}

const FACTORS: [u32; 2] = [0x9e37_79b1, 0x85eb_ca6b];

/// An inline data cache, written for this one workload and filled beforehand.
///
/// Each site tests a (map, offset) pair in a dense array. Failing that it calls a shared routine,
/// which picks among three more pairs without a branch, or probes a flat two-level table.
pub fn data_cache(workload: &Workload) -> impl FnMut() {
    // One array: the inline pairs, 8 words for each site's further pairs, then the two levels.
    let sites: usize = workload.sites();
    // 16 bits are the fastest for the mix: fewer collide more, and more miss the cache more.
    let bits: u32 = (sites.ilog2() + 2).max(16);
    let (further, table): (usize, usize) = (2 * sites, 10 * sites);
    let mut data: Vec<u32> = vec![0; table + (8 << bits)];
    for (site, maps) in workload.maps.iter().enumerate() {
        let pairs = maps.iter().map(|&map| [map as u32, offset(map, site as u64) as u32]);
        if maps.len() <= 4 {
            let pairs: Vec<u32> = pairs.flatten().collect();
            data[2 * site..][..2].copy_from_slice(&pairs[..2]);
            data[further + 8 * site..][..pairs.len() - 2].copy_from_slice(&pairs[2..]);
        } else {
            let name: u32 = (site as u32 + 1) << 8;
            data[further + 8 * site + 6] = name;
            pairs.for_each(|[map, at]| insert(&mut data[table..], bits, [map + name, at, 0, 0]));
        }
    }

    let site = |asm: &mut Assembler, site: usize, [slow, _]: [DynamicLabel; 2]| {
        test_pair(asm, workload.flow, 8 * site as i32, slow);
    };
    let tail = move |asm: &mut Assembler, labels: &[[DynamicLabel; 2]]| {
        for (site, &[slow, done]) in labels.iter().enumerate() {
            let pairs = 4 * (further + 8 * site) as i32;
            dynasm!(asm; .arch x64; =>slow; lea rsi, [rbp + pairs]; call ->further; jmp =>done);
        }
        dynasm!(asm; .arch x64
            ; .align 64
            ; ->further:
            ; mov edx, [rdi]
            ; mov eax, [rsi + 24]
            ; test eax, eax
            ; jnz >megamorphic
            ; cmp edx, [rsi]; cmove eax, [rsi + 4]
            ; cmp edx, [rsi + 8]; cmove eax, [rsi + 12]
            ; cmp edx, [rsi + 16]; cmove eax, [rsi + 20]
            ; test eax, eax
            ; jz >miss
            ; mov rax, [rdi + rax]
            ; ret
            ; .align 32
            ; megamorphic:
            ; add edx, eax
        );
        for (level, factor) in FACTORS.into_iter().enumerate() {
            let level = 4 * (table + ((4 * level) << bits)) as i32;
            dynasm!(asm; .arch x64
                ; imul ecx, edx, factor as i32
                ; shr ecx, (32 - bits) as i8
                ; shl ecx, 4
                ; cmp edx, [rbp + rcx + level]
                ; jne >next
                ; mov eax, [rbp + rcx + level + 4]
                ; mov rax, [rdi + rax]
                ; ret
                ; next:
            );
        }
        dynasm!(asm; .arch x64; miss:; ud2);
    };
    let mut run = function(workload, data.as_ptr() as usize, site, tail);
    move || {
        std::hint::black_box(&data);
        run();
    }
}

fn insert(table: &mut [u32], bits: u32, mut entry: [u32; 4]) {
    for level in (0..2).cycle().take(1000) {
        let slot = (entry[0].wrapping_mul(FACTORS[level]) >> (32 - bits)) as usize;
        entry.swap_with_slice(&mut table[4 * ((level << bits) + slot)..][..4]);
        if entry[0] == 0 {
            return;
        }
    }
    panic!("the baseline's table is too small for this workload");
}

/// One `FxHashMap` from (map, name) to offset, behind a call.
pub fn hash_lookup(workload: &Workload) -> impl FnMut() {
    type Offsets = FxHashMap<u64, u32>;
    unsafe extern "C" fn load(object: *const u64, name: u64, offsets: &Offsets) -> u64 {
        // SAFETY: the generated code passes an `Object`, and the map holds offsets within one.
        unsafe {
            let map = u64::from(*object.cast::<u32>());
            offsets.get(&(name << 32 | map)).map_or(0, |&at| *object.byte_add(at as usize))
        }
    }
    let pairs = workload.maps.iter().zip(0..).flat_map(|(maps, name): (_, u64)| {
        maps.iter().map(move |&map| (name << 32 | map, offset(map, name) as u32))
    });
    let offsets: Box<Offsets> = Box::new(pairs.collect());
    let site = |asm: &mut Assembler, site: usize, _| {
        pass_receiver(asm, workload.flow);
        dynasm!(asm; .arch x64; mov esi, site as i32; mov rdx, rbp; call QWORD [->load]);
    };
    let tail = |asm: &mut Assembler, _: &_| {
        dynasm!(asm; .arch x64; .align 8; ->load:; .i64 load as *const () as i64);
    };
    let mut run = function(workload, &raw const *offsets as usize, site, tail);
    move || {
        std::hint::black_box(&offsets);
        run();
    }
}

//! icpatch's cells as generated code uses them: the first case in machine code, and Rust behind it.

use dynasmrt::x64::{Assembler, Rq};
use dynasmrt::{DynamicLabel, DynasmApi, DynasmLabelApi, dynasm};
use icpatch::{Access, Cache, Case, DataCell, Exclusive, Host, InlineCell, Kind, Layout, Lookup};
use icpatch::{Name, Options, Position, Strategy};

use super::baselines::{function, pass_receiver};
use super::ours::{self, MAP32, Vm};
use super::workload::{Flow, Workload};

/// The workloads' VM, which tells the compiler its layout.
#[derive(Default)]
struct Fixed(Vm);

// SAFETY: as `Vm`.
unsafe impl Host for Fixed {
    const FIXED_LAYOUT: Option<Layout> = Some(MAP32);

    fn lookup(&self, lookup: &Lookup) -> Case {
        Host::<Exclusive>::lookup(&self.0, lookup)
    }

    fn perform(&self, _: &Cache<Self>, access: &Access) -> u64 {
        self.0.load(access)
    }
}

/// What the slow path is given beside the receiver and the cell.
struct Context {
    cache: Cache<Fixed>,
    cells: Vec<InlineCell>,
}

impl Context {
    fn new(workload: &Workload, cells: usize) -> Box<Self> {
        let options = Options::new().strategy(Strategy::Data).policy(ours::policy(workload));
        let cache = Cache::new(MAP32, Fixed::default(), options).unwrap();
        Box::new(Self { cache, cells: (0..cells).map(|_| InlineCell::new()).collect() })
    }

    /// Each site has `test`. If that fails, `locate` puts its cell's address in `rsi`, and it calls one
    /// routine, which is `shared` and then a jump to `slow`. The inline cells are at `rbp`.
    fn warm(
        self: Box<Self>,
        workload: &Workload,
        test: impl Fn(&mut Assembler, usize, DynamicLabel),
        locate: fn(&mut Assembler, usize),
        shared: fn(&mut Assembler),
        slow: *const (),
    ) -> impl FnMut() {
        let (context, base) = (&raw const *self as i64, self.cells.as_ptr() as usize);
        let site = move |asm: &mut Assembler, site: usize, [slow, _]: [DynamicLabel; 2]| {
            test(asm, site, slow);
        };
        let tail = move |asm: &mut Assembler, labels: &[[DynamicLabel; 2]]| {
            for (site, &[slow, done]) in labels.iter().enumerate() {
                dynasm!(asm; .arch x64; =>slow);
                pass_receiver(asm, workload.flow);
                locate(asm, site);
                dynasm!(asm; .arch x64; call ->further);
                if workload.flow == Flow::Sum {
                    pass_receiver(asm, Flow::Sum);
                }
                dynasm!(asm; .arch x64; jmp =>done);
            }
            dynasm!(asm; .arch x64; .align 32; ->further:);
            shared(asm);
            dynasm!(asm; .arch x64; mov rdx, QWORD context; mov rax, QWORD slow as i64; jmp rax);
        };
        let mut run = function(workload, base, site, tail);
        ours::warm_up(workload, || {
            run();
            self.cache.host().0.misses()
        });
        move || ours::without_misses(&self.cache.host().0, workload, &mut run)
    }
}

/// An array of `InlineCell`s.
pub fn inline_cells(workload: &Workload) -> impl FnMut() {
    inline_cells_with(workload, |_| ())
}

/// The same, with their rows tested in one routine in assembly, like the data cache's.
pub fn inline_cells_and_rows(workload: &Workload) -> impl FnMut() {
    inline_cells_with(workload, |asm| {
        dynasm!(asm; .arch x64
            ; cmp BYTE [rsi + InlineCell::SORT], InlineCell::HAS_ROW as i8
            ; jne >library
            ; mov edx, [rdi]
            ; mov rcx, [rsi + InlineCell::WORD]
            ; movzx r8d, WORD [rsi + InlineCell::SLOT]
            ; mov rax, QWORD InlineCell::ROW_FACTOR as i64
            ; imul rax, rdx
            ; shr rax, 32
            ; shr eax, cl
            ; and eax, r8d
            ; and rcx, -32
            ; shl eax, 5
            ; cmp rdx, [rcx + rax + InlineCell::FIELD_GUARD]
            ; jne >library
            ; movzx eax, WORD [rcx + rax + InlineCell::SLOT]
            ; mov rax, [rdi + rax]
            ; ret
            ; library:
        );
    })
}

fn inline_cells_with(workload: &Workload, shared: fn(&mut Assembler)) -> impl FnMut() {
    unsafe extern "C" fn load(receiver: u64, cell: &InlineCell, context: &Context) -> u64 {
        let name = move || Name(context.cells.element_offset(cell).unwrap() as u64);
        // SAFETY: the generated code passes one of the context's cells, and an `Object`.
        unsafe { context.cache.at(cell, name).load(receiver) }.value()
    }
    fn offset(site: usize) -> i32 {
        (site * size_of::<InlineCell>()) as i32
    }
    let test = |asm: &mut Assembler, site: usize, slow: DynamicLabel| {
        let (cell, receiver) = (offset(site), receiver(workload));
        dynasm!(asm; .arch x64
            ; mov ecx, [rbp + cell + InlineCell::FIELD_GUARD]
            ; cmp ecx, [Rq(receiver)]
            ; jne =>slow
            ; movzx ecx, WORD [rbp + cell + InlineCell::SLOT]
            ; mov rax, [Rq(receiver) + rcx]
        );
    };
    let locate = |asm: &mut Assembler, site| dynasm!(asm; .arch x64; lea rsi, [rbp + offset(site)]);
    Context::new(workload, workload.sites()).warm(workload, test, locate, shared, load as *const ())
}

fn receiver(workload: &Workload) -> Rq {
    if workload.flow == Flow::Chain { Rq::RAX } else { Rq::RDI }
}

/// `DataCell`s, wherever the cache has put them.
pub fn data_cells(workload: &Workload) -> impl FnMut() {
    unsafe extern "C" fn load(receiver: u64, cell: &DataCell, context: &Context) -> u64 {
        // SAFETY: the generated code passes one of this cache's cells, and an `Object`.
        unsafe { context.cache.load(cell, receiver) }
    }
    let context = Context::new(workload, 0);
    let cell = |name| context.cache.cell(Kind::Load, Name(name), "workload", Position::default());
    let address = |name| std::ptr::from_ref(cell(name).unwrap()) as i64;
    let cells: Vec<i64> = (0..workload.sites() as u64).map(address).collect();
    let test = move |asm: &mut Assembler, site: usize, slow: DynamicLabel| {
        let receiver = receiver(workload);
        dynasm!(asm; .arch x64
            ; mov rsi, QWORD cells[site]
            ; mov ecx, [rsi + DataCell::INLINE]
            ; cmp ecx, [Rq(receiver)]
            ; jne =>slow
            ; mov ecx, [rsi + DataCell::INLINE + 4]
            ; mov rax, [Rq(receiver) + rcx]
        );
    };
    context.warm(workload, test, |_, _| (), |_| (), load as *const ())
}

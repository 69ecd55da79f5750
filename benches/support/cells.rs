//! icpatch's cells as generated code uses them: the first case in machine code, and Rust behind it.

use dynasmrt::x64::{Assembler, Rq};
use dynasmrt::{DynamicLabel, DynasmApi, DynasmLabelApi, dynasm};
use icpatch::{Access, Cache, Case, Exclusive, Host, InlineCell, Layout, Lookup};
use icpatch::{Name, Options, Strategy};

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
    fn new(workload: &Workload) -> Box<Self> {
        let options = Options::new().strategy(Strategy::Data).policy(ours::policy(workload));
        let cache = Cache::new(MAP32, Fixed::default(), options).unwrap();
        Box::new(Self { cache, cells: (0..workload.sites()).map(|_| InlineCell::new()).collect() })
    }

    /// Each site has `test`. If that fails, `locate` puts its cell's address in `rsi`, and it calls one
    /// routine, which jumps to `slow`. The inline cells are at `rbp`.
    fn warm(
        self: Box<Self>,
        workload: &Workload,
        test: impl Fn(&mut Assembler, usize, DynamicLabel),
        locate: fn(&mut Assembler, usize),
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
    Context::new(workload).warm(workload, test, locate, load as *const ())
}

fn receiver(workload: &Workload) -> Rq {
    if workload.flow == Flow::Chain { Rq::RAX } else { Rq::RDI }
}

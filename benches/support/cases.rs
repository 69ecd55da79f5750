//! Warm sites that all hold one case, for each kind of case, and two kinds of site that never hit.

use std::cell::Cell;

use icpatch::Register::{RAX, RDI, RDX, RSI};
use icpatch::asm::Assembler;
use icpatch::iced_x86::{Code, Instruction, MemoryOperand};
use icpatch::{Access, Action, Block, Cache, Call, Case, Form, Host, IndexKey, Lookup, Map, Name};
use icpatch::{Options, Position, Sites, Slot, Storage, Width};

use super::ours::MAP32;

const VALUE: u64 = 42;
const INDEX_ZERO: u64 = 1;
const INDEX_ONE: u64 = 3;
const A_NAME: u64 = 2;

/// An object whose every field is `VALUE`: map, length, storage, field.
static HOLDER: [u64; 4] = [1, 0, 0, VALUE];

pub struct Scenario {
    pub name: &'static str,
    form: Form,
    action: Action,
    key: u64,
    stores: bool,
}

pub fn scenarios() -> Vec<Scenario> {
    let (field, beyond) = (Slot::InObject(24), Slot::OutOfLine(0));
    let scenario = |name, form: Form, action, key, stores| Scenario {
        name,
        form: form.clobbers_vectors(),
        action,
        key,
        stores,
    };
    let load = |name, action| scenario(name, Form::load(RDI, RAX), action, 0, false);
    let store = |name, action| scenario(name, Form::store(RDI, RDX), action, 0, true);
    vec![
        load("field", Action::Field(field)),
        load("out_of_line", Action::Field(beyond)),
        load("inherited", Action::Inherited { holder: HOLDER.as_ptr() as u64, slot: field }),
        load("constant", Action::Constant(VALUE)),
        load("absent", Action::Absent(VALUE)),
        load("getter", Action::Accessor(VALUE)),
        load("uncacheable", Action::Uncacheable("a dictionary")),
        scenario(
            "out_of_bounds",
            Form::keyed_load(RDI, RSI, RAX),
            Action::Element,
            INDEX_ONE,
            false,
        ),
        store("store", Action::Field(field)),
        store("transition", Action::Transition { slot: field, map: Map(2) }),
        store("setter", Action::Accessor(VALUE)),
        scenario("element", Form::keyed_load(RDI, RSI, RAX), Action::Element, INDEX_ZERO, false),
        scenario(
            "keyed_name",
            Form::keyed_load(RDI, RSI, RAX),
            Action::Field(field),
            A_NAME,
            false,
        ),
        scenario(
            "element_store",
            Form::keyed_store(RDI, RSI, RDX),
            Action::Element,
            INDEX_ZERO,
            true,
        ),
    ]
}

struct OneCase {
    action: Action,
    lookups: Cell<usize>,
    performed: Cell<usize>,
}

// SAFETY: there is one object, which has every slot that a scenario names.
unsafe impl Host for OneCase {
    fn lookup(&self, _: &Lookup) -> Case {
        self.lookups.set(self.lookups.get() + 1);
        Case::new(self.action)
    }

    fn perform(&self, _: &Cache<Self>, access: &Access<'_>) -> u64 {
        self.performed.set(self.performed.get() + 1);
        store(access.receiver(), access.value());
        VALUE
    }

    fn call(&self, _: &Cache<Self>, call: &Call<'_>) -> u64 {
        store(call.receiver(), call.value());
        call.accessor()
    }
}

fn store(receiver: u64, value: Option<u64>) {
    if let Some(value) = value {
        // SAFETY: the receiver is the object.
        unsafe { *(receiver as *mut u64).add(3) = value };
    }
}

/// Runs `sites` warm sites of `scenario` once, and checks the access.
pub fn warm(scenario: &Scenario, sites: usize) -> impl FnMut() {
    let storage = Storage::at(16).length(Block::Object, 8, Width::Bits64);
    let layout = MAP32.out_of_line(storage).elements(storage, IndexKey::low_bits(1, 1, 1));
    let host = OneCase { action: scenario.action, lookups: Cell::new(0), performed: Cell::new(0) };
    let cache = Cache::new(layout, host, Options::new()).unwrap();
    let template = cache.template(scenario.form.clone()).unwrap();
    let (mut asm, mut plan) = (Assembler::new(), Sites::new(scenario.name));
    for _ in 0..sites {
        if matches!(scenario.action, Action::Transition { .. }) {
            asm.emit(Instruction::with2(Code::Mov_rm32_imm32, MemoryOperand::with_base(RDI), 1));
        }
        plan.emit(&mut asm, &template, Name(A_NAME), Position::default());
    }
    asm.emit(Instruction::with(Code::Retnq));
    let function = cache.install(asm.finish().unwrap(), plan).unwrap();
    // SAFETY: the sites take their operands where System V passes them, and the closure keeps
    // `cache`.
    let code: extern "C" fn(*mut u64, u64, u64) -> u64 = unsafe { function.as_fn() };
    let run = move || {
        let mut object: [u64; 4] = [1, 1, 0, if scenario.stores { 0 } else { VALUE }];
        let receiver: *mut u64 = object.as_mut_ptr();
        // SAFETY: both words are in the object. Its storage is its own last word.
        unsafe { *receiver.add(2) = receiver.add(3) as u64 };
        let loaded: u64 = code(receiver, scenario.key, VALUE);
        assert_eq!(if scenario.stores { object[3] } else { loaded }, VALUE);
    };
    // A site warms up, and then learns. If its case fails a check, it looks up once more, and gets a row.
    (0..3).for_each(|_| run());
    cache.host().performed.take();
    move || {
        run();
        let is_cached: bool = !matches!(scenario.action, Action::Uncacheable(_));
        let hits: bool = is_cached && scenario.key != INDEX_ONE;
        let lookups: usize = if hits { sites } else { 2 * sites };
        assert!(!is_cached || cache.host().lookups.get() == lookups, "a warm site looks up");
        assert_eq!(cache.host().performed.take(), if hits { 0 } else { sites });
    }
}

//! Real accesses that bring about every case, outcome and reason. Each site's function is named
//! after what it is there for.

use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;

use icpatch::asm::{Assembler, Imm32};
use icpatch::iced_x86::{Code, Instruction};
use icpatch::{Action, Cache, Case, Form, Function, Kind, Map, Mode, Name, Options, Policy};
use icpatch::{
    Block, Immediate, IndexKey, Position, Register, SiteId, Sites, Slot, Storage, Target,
};
use icpatch::{CellSite, Narrow, SecondGuard, Validity, Verdict, Width};
use test_support::OwnMemory;

use crate::vm::{self, FIELDS, INDEX_0, LAYOUT, MAP_BASE, Object, Vm};

/// Each act has a cache of its own, and tells what its accesses gave and left behind.
pub const ACTS: [fn(Options) -> Transcript; 4] =
    [main_act, without_room, with_a_slow_thread, with_other_sites];

/// A line for each access: its result, the calls to the VM so far, the site's state and its code.
pub type Transcript = Vec<String>;

struct Stage<M: Mode> {
    cache: Cache<Vm, M>,
    transcript: Transcript,
}

impl<M: Mode> Stage<M> {
    fn note(&mut self, site: SiteId, result: impl std::fmt::Debug) {
        let feedback = self.cache.feedback(site).unwrap();
        let inline = self.cache.site_listing(site).unwrap();
        let bytes: Vec<&[u8]> = inline.lines().iter().map(|line| line.bytes()).collect();
        // A stub can hold the address of the cache's table, so only its mnemonics are comparable.
        let stub = self.cache.stub_listing(site).unwrap();
        let lines = stub.iter().flat_map(|stub| stub.lines());
        let stub: Vec<&str> = lines.filter_map(|line| line.text().split(' ').next()).collect();
        let calls = self.cache.host().calls.load(Relaxed);
        self.transcript.push(format!("{result:?} {calls} {feedback:?} {bytes:x?} {stub:?}"));
    }

    fn access(&mut self, function: &Function, receiver: Option<&Object>, operands: [u64; 2]) {
        let result = vm::enter(&self.cache, function, receiver, operands);
        let site = function.sites()[0];
        // A store has no result, and `rax` holds whatever it did.
        let result = (operands[1] == 0).then_some(result);
        self.note(site, (result, receiver.map(Object::contents)));
    }

    /// Loads from each object three times: enough to warm up, learn and hit.
    fn loads(&mut self, function: &Function, objects: &[Object]) {
        for object in objects.iter().flat_map(|object| [object; 3]) {
            self.access(function, Some(object), [0, 0]);
        }
    }

    fn site(&mut self, name: &str, objects: &[Object]) -> Function {
        let function = vm::load_stub(&self.cache, name);
        self.loads(&function, objects);
        function
    }

    fn finish(self) -> Transcript {
        _ = self.cache.flush();
        self.transcript
    }
}

fn main_act(options: Options) -> Transcript {
    let policy = Policy::new().back_off_after(2);
    let mut stage = Stage { cache: vm::cache(options.policy(policy)), transcript: Vec::new() };
    stage.named_loads();
    stage.cache.log_script("tour.js", "function f(o) {\n  o.x\n}");
    stage.stores_and_keys();
    stage.invalidations();
    stage.code_that_cannot_be_written();
    stage.cells_and_raw_patches();
    stage.finish()
}

impl Stage<icpatch::Exclusive> {
    fn named_loads(&mut self) {
        static HOLDER: LazyLock<Object> = LazyLock::new(|| Object::plain(9));
        self.site("megamorphic", &[1, 2, 3, 4, 5, 6].map(Object::plain));
        let churn = vm::load_stub(&self.cache, "churn");
        for _ in 0..3 {
            self.loads(&churn, &[Object::new(7, Case::field(FIELDS[1]).valid_while(Validity(5)))]);
            self.cache.invalidate(Validity(5)).unwrap();
        }
        self.site("patched", &[Object::plain(1)]);
        self.site("inline_taken", &[1, 2].map(Object::plain));
        let newer = Case::field(FIELDS[1]).replacing(Map(MAP_BASE + 1));
        self.site("recomputed", &[Object::plain(1), Object::new(8, newer)]);
        for (name, action) in [
            ("not_inobject", Action::Field(Slot::OutOfLine(0))),
            ("inherited", Action::Inherited { holder: HOLDER.word(), slot: FIELDS[1] }),
            ("constant", Action::Constant(5)),
            ("absent", Action::Absent(6)),
            ("accessor", Action::Accessor(7)),
            ("out_of_range", Action::Field(Slot::InObject(1 << 40))),
            ("invalid_case", Action::Field(Slot::InObject(3))),
        ] {
            self.site(name, &[Object::new(10, Case::new(action))]);
        }
        self.site("uncacheable", &[11; 3].map(|map| Object::new(map, Case::uncacheable("proxy"))));

        let function = vm::load_stub(&self.cache, "not_an_object");
        (0..2).for_each(|_| self.access(&function, None, [0, 0]));
    }

    fn stores_and_keys(&mut self) {
        let field = Action::Field(FIELDS[0]);
        let transition = Action::Transition { slot: FIELDS[1], map: Map(MAP_BASE + 13) };
        for (name, kind, action, operands) in [
            ("store", Kind::Store, field, [42, 42]),
            ("transition", Kind::Store, transition, [42, 42]),
            ("setter", Kind::Store, Action::Accessor(7), [42, 42]),
            ("keyed_by_name", Kind::KeyedLoad, field, [2, 0]),
            ("element", Kind::KeyedStore, Action::Element, [INDEX_0, 42]),
            ("check_failed", Kind::KeyedLoad, Action::Element, [INDEX_0 + 2, 0]),
        ] {
            let function = vm::stub(&self.cache, Form::callable(kind), name);
            for _ in 0..3 {
                self.access(&function, Some(&Object::new(12, Case::new(action))), operands);
            }
        }
    }

    fn invalidations(&mut self) {
        let function = self.site("stale", &[Object::plain(14)]);
        let (site, map) = (function.sites()[0], Map(MAP_BASE + 14));
        let ticket = self.cache.ticket();
        self.cache.invalidate_map(map).unwrap();
        // SAFETY: it is the case that the VM gives for that map.
        let attempt = unsafe { self.cache.offer(ticket, site, map, 0, &Case::field(FIELDS[0])) };
        self.note(site, attempt);

        let function = self.site("gone", &[Object::plain(1)]);
        self.cache.disable(function.sites()[0]).unwrap();
        self.loads(&function, &[Object::plain(1)]);

        let function = self.site("collected", &[Object::plain(15)]);
        for (map, verdict) in [(15, Verdict::Move(MAP_BASE + 16)), (16, Verdict::Clear)] {
            let judge = |word: u64| if word == MAP_BASE + map { verdict } else { Verdict::Keep };
            // SAFETY: objects of both maps are alike.
            unsafe { self.cache.visit(|reference| judge(reference.word())) }.unwrap();
            self.loads(&function, &[Object::plain(16)]);
        }
    }

    fn code_that_cannot_be_written(&mut self) {
        let (function, page) = self.attach("refused");
        page.refuse_writes(true);
        self.loads(&function, &[Object::plain(17)]);
        page.refuse_writes(false);
        self.loads(&function, &[Object::plain(17)]);
        page.refuse_writes(true);
        self.cache.invalidate_map(Map(MAP_BASE + 17)).unwrap_err();
        page.refuse_writes(false);
        // SAFETY: nothing runs it again.
        unsafe { self.cache.free(&function) }.unwrap();

        let (function, page) = self.attach("unexpected_bytes");
        let (site, object) = (function.sites()[0], Object::plain(18));
        page.write(page.address(), &[0xcc]);
        for _ in 0..2 {
            // SAFETY: the receiver is an object. A debugger would step over its breakpoint to here.
            let result = unsafe { self.cache.miss(site, object.word(), 0, 0) };
            self.note(site, result);
        }
        // SAFETY: nothing runs it again.
        unsafe { self.cache.free(&function) }.unwrap();
    }

    /// A load in memory that the VM owns.
    fn attach(&mut self, name: &str) -> (Function, OwnMemory) {
        let template = self.cache.template(Form::callable(Kind::Load)).unwrap();
        let page = OwnMemory::anywhere(256);
        let start = page.address();
        page.write(start, &[template.bytes(), &[0xc3]].concat());
        let mut sites = Sites::new(name);
        sites.add(0, &template, Name(2), Position::new(2, 5));
        // SAFETY: the writer keeps the page mapped.
        (unsafe { self.cache.attach(start..start + 256, sites, page.clone()) }.unwrap(), page)
    }

    fn cells_and_raw_patches(&mut self) {
        let cells = self.cache.cell_table(1);
        let load = |object: Object| vm::load_in_cell(&self.cache, &cells[0], "cell", &object);
        let results = [1, 1, 1, 2, 2, 1].map(Object::plain).map(load);
        let site = self.cache.site_of(&cells[0]).unwrap();
        self.note(site, results);

        let mut asm = Assembler::new();
        let number =
            asm.patchable::<Imm32>(Instruction::with2(Code::Mov_r32_imm32, Register::EAX, 1));
        let function = self.cache.install(asm.finish().unwrap(), Sites::new("raw")).unwrap();
        self.cache.patch(&function, number, 2).unwrap();
        // SAFETY: it never runs.
        unsafe { self.cache.free(&function) }.unwrap();
        self.cache.patch(&function, number, 3).unwrap_err();
    }
}

fn without_room(options: Options) -> Transcript {
    let mut stage = Stage { cache: vm::cache(options.code_limit(4096)), transcript: Vec::new() };
    let function = vm::load_stub(&stage.cache, "code_space_full");
    let filler = || {
        let mut asm = Assembler::new();
        asm.bytes(&[0xc3; 16]);
        asm.finish().unwrap()
    };
    while stage.cache.install(filler(), Sites::new("filler")).is_ok() {}
    stage.loads(&function, &[Object::new(1, Case::new(Action::Constant(5)))]);
    stage.finish()
}

fn with_a_slow_thread(options: Options) -> Transcript {
    let cache = Cache::shared(LAYOUT, Vm::default(), options).unwrap();
    let mut stage = Stage { cache, transcript: Vec::new() };
    let _without_safepoints = stage.cache.register_thread();
    let function = stage.site("inline_in_use", &[Object::plain(1)]);
    stage.cache.invalidate_map(Map(MAP_BASE + 1)).unwrap();
    stage.loads(&function, &[Object::new(2, Case::field(FIELDS[1]))]);
    stage.cache.invalidate_all().unwrap();
    stage.finish()
}

/// Its targets are never called, so they can be anywhere.
fn with_other_sites(options: Options) -> Transcript {
    let counted = Storage::at(8).length(Block::Object, 16, Width::Bits64);
    let layout = LAYOUT
        .elements(counted.capacity(Block::Object, 16, Width::Bits64), IndexKey::low_bits(1, 1, 1))
        .narrow(Narrow::new(1, 1))
        .immediate(Immediate::range(0, 1 << 40), Map(1));
    let cache =
        Cache::new(layout, Vm::default(), options.policy(Policy::new().warm_up(0))).unwrap();
    let mut stage = Stage { cache, transcript: Vec::new() };
    let method = stage.cache.install(vec![0xc3], Sites::new("method")).unwrap();
    let call = |address| Action::Call(Target::new(address));
    for (name, kind, map, action) in [
        ("append", Kind::KeyedStore, MAP_BASE, Action::Append),
        ("far_target", Kind::Call, MAP_BASE, call(0x1000)),
        ("immediate", Kind::Call, 1, call(method.address())),
        ("linked", Kind::Call, MAP_BASE, call(method.address())),
        ("word", Kind::WordLoad, 7, Action::Constant(5)),
        ("global", Kind::Global, 0, Action::Constant(5)),
        ("narrow", Kind::Load, MAP_BASE, Action::Field(Slot::Narrow(16))),
        ("second_guard", Kind::Load, MAP_BASE, Action::Field(FIELDS[0])),
        ("field_call", Kind::Call, MAP_BASE, Action::Field(Slot::OutOfLine(0))),
    ] {
        let (cache, case, form) = (&stage.cache, Case::new(action), Form::callable(kind));
        let (case, form) = match name {
            "second_guard" => {
                (case.guarded_by(SecondGuard::in_receiver(16, Width::Bits64, 1)), form)
            }
            "field_call" => (case.calling(method.address()), form.callee(Register::RCX)),
            _ => (case, form),
        };
        let site = vm::stub(cache, form, name).sites()[0];
        // SAFETY: no site runs.
        let attempt = unsafe { cache.offer(cache.ticket(), site, Map(map), INDEX_0, &case) };
        let listing = cache.site_listing(site).unwrap();
        let mnemonics = listing.lines().iter().filter_map(|line| line.text().split(' ').next());
        let mnemonics: Vec<&str> = mnemonics.collect();
        stage.transcript.push(format!("{:?} {mnemonics:?}", attempt.map(|it| it.outcome)));
    }
    // A cell has no room for a pair's second word beside a callee.
    let bound = Action::Call(Target::new(1).with_callee(8));
    let (cells, object) = (stage.cache.cell_table(1), Object::new(1, Case::new(bound)));
    let site = || CellSite::new(Name(2), "no_inline_form", Position::default());
    // SAFETY: the cell is this cache's, and the first word is an object.
    let answer = unsafe { stage.cache.at(&cells[0], site).pair_call(object.word(), 0) };
    stage.transcript.push(format!("{answer:?}"));
    // SAFETY: it never runs.
    unsafe { stage.cache.free(&method) }.unwrap();
    stage.finish()
}

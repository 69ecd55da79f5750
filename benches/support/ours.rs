//! icpatch's side of each comparison, through the public API.

use std::sync::atomic::{AtomicU64, Ordering};

use dynasmrt::x64::X64Relocation;
use dynasmrt::{DynasmApi, VecAssembler};
use icpatch::registers::{RAX, RDI};
use icpatch::{
    Access, Cache, Case, Exclusive, Form, Function, Host, Layout, Lookup, MapWord, Mode,
};
use icpatch::{Key, Name, Options, Policy, Position, Shared, Sites, Slot, Tag, Template};

use super::workload::{Code, Flow, Object, Workload, frame, offset};

pub const MAP32: Layout = Layout::new(Tag::none(), MapWord::bits32(0, 0));
pub const MAP64: Layout = Layout::new(Tag::none(), MapWord::bits64(0, 0));
/// A VM that says how large its objects are, so that sites have one-byte offsets.
pub const SIZED: Layout = MAP32.max_object_size(size_of::<Object>() as u32);

/// The VM whose objects are the workloads'.
#[derive(Default)]
pub struct Vm {
    /// A plain count: the benchmarks miss on one thread.
    misses: AtomicU64,
}

impl Vm {
    pub fn misses(&self) -> u64 {
        self.misses.load(Ordering::Relaxed)
    }

    pub fn load(&self, access: &Access<'_>) -> u64 {
        self.count_miss();
        let object = access.receiver() as *const u64;
        // SAFETY: every receiver is an `Object`.
        unsafe { *object.byte_add(offset(*object, access.key_word()) as usize) }
    }

    fn count_miss(&self) {
        self.misses.store(self.misses() + 1, Ordering::Relaxed);
    }
}

// SAFETY: a field's offset depends on the map and the name alone, and nothing ever changes.
unsafe impl<M: Mode> Host<M> for Vm {
    fn lookup(&self, lookup: &Lookup) -> Case {
        self.count_miss();
        match lookup.key() {
            Key::Name(name) => Case::field(Slot::InObject(offset(lookup.map().0, name.0).into())),
            _ => Case::uncacheable("no elements"),
        }
    }

    fn perform(&self, _: &Cache<Self, M>, access: &Access<'_>) -> u64 {
        self.load(access)
    }
}

/// Builds a cache of either mode.
pub trait BenchMode: Mode + Sized {
    /// What a thread holds while it runs sites.
    type Leave;

    fn host<H: Host<Self> + Send + Sync>(
        layout: Layout,
        host: H,
        options: Options,
    ) -> (Cache<H, Self>, Self::Leave);
    fn safepoint(leave: &Self::Leave);

    fn open(layout: Layout, options: Options) -> (Cache<Vm, Self>, Self::Leave) {
        Self::host(layout, Vm::default(), options)
    }
}

impl BenchMode for Exclusive {
    type Leave = ();

    fn host<H: Host>(layout: Layout, host: H, options: Options) -> (Cache<H>, ()) {
        (Cache::new(layout, host, options).unwrap(), ())
    }

    fn safepoint(_: &()) {}
}

impl BenchMode for Shared {
    type Leave = icpatch::Thread;

    fn host<H: Host<Shared> + Send + Sync>(
        layout: Layout,
        host: H,
        options: Options,
    ) -> (Cache<H, Shared>, icpatch::Thread) {
        let cache = Cache::shared(layout, host, options).unwrap();
        let thread = cache.register_thread();
        (cache, thread)
    }

    fn safepoint(thread: &icpatch::Thread) {
        thread.safepoint();
    }
}

pub fn form(flow: Flow) -> Form {
    Form::load(if flow == Flow::Chain { RAX } else { RDI }, RAX)
}

/// A function with one site for each of the workload's.
pub fn compile<M: Mode>(
    cache: &Cache<Vm, M>,
    template: &Template<M>,
    workload: &Workload,
) -> Function {
    let mut asm = VecAssembler::<X64Relocation>::new(0);
    let mut sites: Sites<M> = Sites::new("workload");
    frame::enter(&mut asm);
    for site in 0..workload.sites() {
        frame::before_site(&mut asm, workload.flow, site);
        asm.extend(template.padding(asm.offset().0));
        sites.add(asm.offset().0, template, Name(site as u64), Position::default());
        asm.extend(template.bytes());
        frame::after_site(&mut asm, workload.flow);
    }
    frame::leave(&mut asm, workload.flow);
    cache.install(asm.finalize().unwrap(), sites).unwrap()
}

pub fn entry(function: &Function) -> Code {
    // SAFETY: `frame` makes a System V function, and each caller keeps its cache while it runs it.
    unsafe { function.as_fn() }
}

/// The default or, for a workload of over 65,536 table entries, a larger table that learns at once.
pub fn policy(workload: &Workload) -> Policy {
    let entries: usize = workload.maps.iter().map(Vec::len).filter(|&maps| maps > 4).sum();
    match entries.next_power_of_two().ilog2() as u8 {
        ..=16 => Policy::new(),
        bits => Policy::new().table_bits(bits + 1).back_off_after(u8::MAX),
    }
}

/// Repeats `run`, which gives how many misses there have been, until they have all but stopped.
pub fn warm_up(workload: &Workload, mut run: impl FnMut() -> u64) {
    let mut misses: u64 = run();
    let is_warm = |_| -> bool {
        let before: u64 = std::mem::replace(&mut misses, (0..8).map(|_| run()).last().unwrap());
        misses - before <= allowed_misses(workload)
    };
    assert!((0..1000).any(is_warm), "the sites never stop missing");
}

/// The table is a cache, and may lose a few of half a million entries.
fn allowed_misses(workload: &Workload) -> u64 {
    workload.loads() as u64 / 1_000_000 * 20
}

/// Checks that `run` only hits.
#[inline]
pub fn without_misses(vm: &Vm, workload: &Workload, run: impl FnOnce()) {
    let allowed: u64 = vm.misses() + allowed_misses(workload);
    run();
    assert!(vm.misses() <= allowed, "a warm site missed");
}

/// The workload at warm inline sites.
pub fn patched<M: BenchMode>(workload: &Workload, layout: Layout, form: Form) -> impl FnMut() {
    patched_with::<M>(workload, layout, form, Options::new())
}

pub fn patched_with<M: BenchMode>(
    workload: &Workload,
    layout: Layout,
    form: Form,
    options: Options,
) -> impl FnMut() {
    let (cache, leave) = M::open(layout, options.policy(policy(workload)));
    let code: Code = entry(&compile(&cache, &cache.template(form).unwrap(), workload));
    warm_up(workload, || {
        workload.run(code);
        M::safepoint(&leave);
        cache.host().misses()
    });
    move || {
        without_misses(cache.host(), workload, || workload.run(code));
        M::safepoint(&leave);
    }
}

/// The workload at warm inline sites, as the targets have them.
pub fn standard(workload: &Workload) -> impl FnMut() {
    patched::<Exclusive>(workload, MAP32, form(workload.flow))
}

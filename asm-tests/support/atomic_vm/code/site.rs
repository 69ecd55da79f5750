//! A site in machine code.

use std::sync::atomic::Ordering::SeqCst;

use icpatch::Register::{R11, RCX, RDI, RSI};
use icpatch::{Cache, Error, Form, Function, Kind, Mode, Name, Position, Reason};
use icpatch::{Sites, Template, Validity};

use crate::OwnMemory;
use crate::atomic_vm::{BOUND, FIELD_CALL, GETTER, Site, Vm};

/// `mov eax, 1; ret` after an invalidation point, and then its exit: `xor eax, eax; ret`.
const AFTER_POINT: [&[u8]; 2] = [&[0xB8, 1, 0, 0, 0, 0xC3], &[0x31, 0xC0, 0xC3]];

/// As `Form::callable`, but a call is no tail call, and it has a callee if `key` gives one.
pub fn form(kind: Kind, key: u64) -> Form {
    let form = match kind {
        Kind::Call => Form::call(RDI),
        Kind::WordCall => Form::word_call(RDI),
        Kind::PairCall => Form::pair_call(RDI, RSI),
        Kind::GlobalCall => Form::global_call(),
        _ => Form::callable(kind),
    };
    match key {
        BOUND | FIELD_CALL => form.callee(RCX),
        GETTER => form.scratch(RCX, R11).calls_accessors(),
        _ => form,
    }
}

/// A function that starts with its one site. At an invalidation point it gives 1, or 0 from its exit.
pub fn frame<M: Mode>(template: &Template<M>, kind: Kind, name: u64) -> (Vec<u8>, Sites<M>) {
    let (mut code, mut sites) = (template.bytes().to_vec(), Sites::new("code"));
    sites.add(0, template, Name(name), Position::default());
    if kind == Kind::InvalidationPoint {
        sites.set_slow_path(0, code.len() + AFTER_POINT[0].len());
        code.extend(AFTER_POINT.concat());
    }
    code.push(0xC3);
    (code, sites)
}

impl Site {
    pub fn code<M: Mode>(cache: &Cache<Vm, M>, kind: Kind, name: u64) -> Result<Self, Error> {
        Self::with_form(cache, Form::callable(kind), kind, name)
    }

    pub fn with_form<M: Mode>(
        cache: &Cache<Vm, M>,
        form: Form,
        kind: Kind,
        name: u64,
    ) -> Result<Self, Error> {
        let template = cache.template(form)?;
        let function = if kind == Kind::InvalidationPoint {
            let (code, sites) = frame(&template, kind, name);
            cache.install(code, sites)
        } else {
            cache.callable(&template, Name(name), "code", Position::default())
        };
        Ok(Self::of(function?, kind))
    }

    /// A site at the start of `memory`.
    pub fn attached<M: Mode>(
        cache: &Cache<Vm, M>,
        form: Form,
        kind: Kind,
        name: u64,
        memory: OwnMemory,
    ) -> Result<Self, Error> {
        let (code, sites) = frame(&cache.template(form)?, kind, name);
        let (start, size) = (memory.address(), code.len() + sites.tail_size());
        memory.write(start, &code);
        // SAFETY: the writer keeps the memory mapped.
        Ok(Self::of(unsafe { cache.attach(start..start + size, sites, memory) }?, kind))
    }

    /// The first site of `function`, which starts with it.
    pub fn of(function: Function, kind: Kind) -> Self {
        let (id, address) = (function.sites()[0], function.address());
        Self { id: Some(id), kind, function: Some(function), address, inline: None }
    }

    /// Arms an invalidation point until shape 0 next changes. `meanwhile` runs just before that.
    pub fn arm<M: Mode>(
        &self,
        cache: &Cache<Vm, M>,
        meanwhile: impl FnOnce(),
    ) -> Result<(), Reason> {
        let (vm, ticket) = (cache.host(), cache.ticket());
        vm.armed(self.address).fetch_max(vm.version(0) + 1, SeqCst);
        meanwhile();
        cache.arm(ticket, &[self.id()], &[Validity(0)])
    }
}

//! What call sites call, and when a global counts as a constant.
//!
//! A site calls a function's code directly if its guard, or a validity word, settles which function
//! that is. Otherwise it calls one of the [`Stubs`], which finds the function and jumps to it.

use std::cell::Cell;

use icpatch::{Action, Case, Kind, Name, Sites, Target, Validity};

use super::object::Found;
use super::value::{CONSTRUCT, ENTRY, Type, Value};
use super::vm::{FunctionInfo, Vm};

/// The targets that serve any function. Those of calls take a word in `rax`.
#[derive(Clone, Copy, Default)]
pub struct Stubs {
    /// Takes the index of a global.
    pub call: u64,
    pub construct: u64,
    /// Takes what may be a function.
    pub value: u64,
    /// Takes the name of the method, and does a full lookup.
    pub by_name: u64,
    /// These take the operands of a load or a store, and the word of an accessor's case in `r10`.
    pub getter: u64,
    pub setter: u64,
}

/// The [`Name`] of a call site. Sites of one name share their cases, so it holds all that the choice
/// of a target depends on. It is a word that no value has:
///
/// ```text
/// 0001 pppp pppp pppp    the name's address, with `constructs` in bit 47 and `arguments` in bits 0 to 2
/// ```
#[derive(Clone, Copy)]
pub struct Signature {
    pub name: Value,
    /// The site gives at least this many.
    pub arguments: usize,
    pub constructs: bool,
}

impl From<Signature> for Name {
    fn from(Signature { name, arguments, constructs }: Signature) -> Self {
        Self(1 << 48 | u64::from(constructs) << 47 | name.0 | arguments.min(7) as u64)
    }
}

/// Any other site's name is a value, and stands for itself.
impl From<Name> for Signature {
    fn from(Name(word): Name) -> Self {
        if word >> 48 != 1 || word <= Value::HOLE.0 {
            return Self { name: Value(word), arguments: 0, constructs: false };
        }
        let name = Value(word & ((1 << 47) - 8));
        Self { name, arguments: word as usize & 7, constructs: word & 1 << 47 != 0 }
    }
}

/// A function's code as it was before any site was patched, for [`Vm::customise`].
pub struct Original {
    pub code: Vec<u8>,
    pub sites: Sites,
    /// Whether some map has been given the function's own code.
    pub is_taken: Cell<bool>,
}

/// How many bytes all copies of methods may take, and what each counts for beside its code.
pub const COPY_BUDGET: usize = 4 << 20;
const COPY_OVERHEAD: usize = 1 << 10;
/// With more copies than a site has cases, a call mispredicts its target more than the copies save.
const MAX_HEIRS: usize = 4;

/// The states of a global that a site has called: it has kept its value ever since, or it has not.
pub const WATCHED: Value = Value::TRUE;
const VARIABLE: Value = Value::FALSE;

fn target(address: u64, word: Value) -> Target {
    Target::new(address as usize).with_callee(word.0)
}

impl Vm {
    /// A target that is right for any call from a method's site, or from a global's.
    pub fn general_target(&self, kind: Kind, signature: Signature) -> Target {
        let stubs = self.stubs.get();
        if kind == Kind::Call {
            return target(stubs.by_name, signature.name);
        }
        let stub = if signature.constructs { stubs.construct } else { stubs.call };
        target(stub, Value::int(self.global(signature.name) as i32))
    }

    /// Where to enter `function`: past its checks, if the site makes them needless.
    fn entry(&self, function: Value, signature: Signature, has_this: bool) -> u64 {
        let info = self.function_info(function);
        let is_checked = signature.arguments >= info.arity && (has_this || !info.checks_this);
        match info.unchecked {
            _ if signature.constructs => function.word(CONSTRUCT).get().0,
            Some(entry) if is_checked => entry,
            _ => function.word(ENTRY).get().0,
        }
    }

    /// The target of `receiver.f(...)`, where `f` is the property `found`, and no own field.
    pub fn method(&self, receiver: Value, found: Option<Found>, signature: Signature) -> Target {
        match found {
            Some(found @ Found { holder, .. }) if found.value().is(Type::Function) => {
                let (function, info) = (found.value(), self.function_info(found.value()));
                let entry = self.entry(function, signature, true);
                let copy = self.customise(info, receiver, holder, signature.name);
                target(copy.map_or(entry, |copy| copy + (entry - info.construct)), function)
            }
            _ => self.general_target(Kind::Call, signature),
        }
    }

    /// The address of a copy of a method for the receiver's map alone, as in Self. Its sites on
    /// `this` stay monomorphic however many maps inherit it. Any copy is right for any receiver.
    fn customise(
        &self,
        info: &FunctionInfo,
        receiver: Value,
        holder: Value,
        name: Value,
    ) -> Option<u64> {
        let original = info.original.as_ref().filter(|_| receiver.is_pointer())?;
        let (mut maps, method) = (self.maps.borrow_mut(), info.construct);
        let known = maps[receiver.map()].copies.get(&method).copied();
        let heirs = maps[holder.map()].heirs.entry(method).or_default();
        if *heirs > MAX_HEIRS || known.is_some() {
            return known.filter(|_| *heirs <= MAX_HEIRS);
        }
        *heirs += 1;
        if *heirs > MAX_HEIRS {
            // The sites that call copies go back to the method itself.
            self.prototype_property_changed(name);
            return None;
        }
        let mut address = method;
        if original.is_taken.replace(true) {
            let cost = original.code.len() + COPY_OVERHEAD;
            self.copy_budget.set(self.copy_budget.get().checked_sub(cost)?);
            let copy = self.caches().cache.install(original.code.clone(), original.sites.clone());
            address = copy.ok()?.address() as u64;
        }
        maps[receiver.map()].copies.insert(method, address);
        Some(address)
    }

    /// A direct call of a global function, with no guard, until the global is next stored to.
    pub fn global_case(&self, signature: Signature) -> Case {
        let index = self.global(signature.name);
        let (function, state) = (self.words[index].get(), &self.words[index + 1]);
        if state.get() == VARIABLE || !function.is(Type::Function) {
            return Case::new(Action::Call(self.general_target(Kind::GlobalCall, signature)));
        }
        state.set(WATCHED);
        let direct = target(self.entry(function, signature, false), function);
        Case::new(Action::Call(direct)).valid_while(Validity(index as u64))
    }
}

/// What generated code calls after a store to a watched global, and so at most once for each.
pub extern "sysv64" fn global_changed(vm: &Vm, value: Value, _: Value, index: usize) -> Value {
    vm.words[index + 1].set(VARIABLE);
    vm.must(vm.caches().cache.invalidate(Validity(index as u64)));
    value
}

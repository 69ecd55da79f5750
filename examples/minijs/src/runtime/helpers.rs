//! What generated code calls. Each helper takes the machine, then `rax`, `rcx` and a constant.
//!
//! Generated code keeps every other value in its frame, so a helper may end in a safepoint.

use std::cell::Cell;

use super::maps::PLAIN;
use super::operators::{is_truthy, type_name};
use super::value::{PROTOTYPE, TEMPLATE, TEMPLATE_PROTOTYPE, Type, Value};
use super::vm::{ARGUMENTS, Arguments, CALLEE, Static, Vm};
use crate::syntax::ast::Binary;

pub extern "sysv64" fn binary(vm: &Vm, a: Value, b: Value, operator: Binary) -> Value {
    vm.safepoint(vm.binary(operator, a, b))
}

pub extern "sysv64" fn to_boolean(_: &Vm, value: Value) -> Value {
    Value::boolean(is_truthy(value))
}

pub extern "sysv64" fn to_number(vm: &Vm, value: Value) -> Value {
    Value::number(vm.to_number(value))
}

pub extern "sysv64" fn type_of(vm: &Vm, value: Value) -> Value {
    let (name, mut units) = (type_name(value), [0_u16; 9]);
    units.iter_mut().zip(name.bytes()).for_each(|(unit, byte)| *unit = byte.into());
    vm.intern(&units[..name.len()])
}

pub extern "sysv64" fn load(vm: &Vm, receiver: Value, _: Value, name: Value) -> Value {
    vm.get(receiver, name)
}

pub extern "sysv64" fn store(vm: &Vm, value: Value, receiver: Value, name: Value) {
    vm.set(receiver, name, value);
    vm.safepoint(Value::NONE);
}

pub extern "sysv64" fn keyed_load(vm: &Vm, mut receiver: Value, key: Value) -> Value {
    let key = vm.to_key_keeping(key, &mut receiver);
    vm.safepoint(vm.get(receiver, key))
}

pub extern "sysv64" fn keyed_store(vm: &Vm, mut value: Value, mut receiver: Value, key: Value) {
    let key = if key.is_object() {
        vm.keeping(&mut value, || vm.to_key_keeping(key, &mut receiver))
    } else {
        vm.to_key(key)
    };
    store(vm, value, receiver, key);
}

pub extern "sysv64" fn delete(vm: &Vm, mut object: Value, key: Value) -> Value {
    let key = vm.to_key_keeping(key, &mut object);
    Value::boolean(vm.delete(object, key))
}

pub extern "sysv64" fn define_value(vm: &Vm, value: Value, object: Value, key: Value) {
    vm.define(object, key, PLAIN, value);
}

pub extern "sysv64" fn define_getter(vm: &Vm, getter: Value, object: Value, key: Value) {
    vm.define_accessor(object, key, PLAIN, [Some(getter), None]);
}

pub extern "sysv64" fn define_setter(vm: &Vm, setter: Value, object: Value, key: Value) {
    vm.define_accessor(object, key, PLAIN, [None, Some(setter)]);
}

/// Inline allocation has reached the limit.
pub extern "sysv64" fn allocate(vm: &Vm, _: Value, _: Value, words: usize) -> Value {
    vm.collect();
    vm.allocate(words)
}

pub extern "sysv64" fn new_array(vm: &Vm, _: Value, _: Value, length: usize) -> Value {
    vm.safepoint(vm.new_array(length, &[]))
}

pub extern "sysv64" fn new_closure(vm: &Vm, scope: Value, _: Value, number: usize) -> Value {
    vm.safepoint(vm.new_function(number, scope))
}

/// Brings a constructor's template up to date with its `prototype`.
pub extern "sysv64" fn renew_template(vm: &Vm, function: Value) -> Value {
    let given = function.word(PROTOTYPE).get();
    let prototype = if given.is_object() { given } else { vm.get_static(Static::ObjectPrototype) };
    let capacity = vm.function_info(function).capacity;
    function.word(TEMPLATE).set(vm.new_object(Type::Object, prototype, capacity));
    function.word(TEMPLATE_PROTOTYPE).set(given);
    function
}

/// The keys that `for (key in value)` visits, last first.
pub extern "sysv64" fn enumerate(vm: &Vm, value: Value) -> Value {
    let mut keys: Vec<Cell<Value>> = Vec::new();
    for (depth, link) in vm.chain(value).enumerate() {
        let is_shadowed =
            |key: Value| vm.chain(value).take(depth).any(|nearer| vm.has_own(nearer, key));
        keys.extend(vm.own_keys(link).into_iter().filter(|key| !is_shadowed(*key)).map(Cell::new));
    }
    keys.reverse();
    vm.safepoint(vm.new_array(keys.len(), &keys))
}

/// The next of those keys that has not been deleted, or a hole.
pub extern "sysv64" fn next_key(vm: &Vm, keys: Value, object: Value) -> Value {
    loop {
        match vm.pop(keys) {
            Value::HOLE => return Value::HOLE,
            key if vm.has(object, key) => return vm.safepoint(vm.to_string(key)),
            _ => {}
        }
    }
}

pub extern "sysv64" fn new_arguments(vm: &Vm, frame: u64, count: usize) -> Value {
    vm.new_array(count, &vm.frame_at(frame, count)[ARGUMENTS..])
}

pub extern "sysv64" fn call_native(vm: &Vm, frame: u64, count: usize) -> Value {
    let frame = vm.frame_at(frame, count);
    let native = vm.function_info(frame[CALLEE].get()).native.expect("only built-ins come here");
    // There may be more arguments than the largest frame has room for.
    let above = frame.as_ptr_range().end as u64;
    vm.reserve_frame(above);
    vm.frame.set(above);
    vm.safepoint(native(vm, Arguments(frame)))
}

pub extern "sysv64" fn reserve_frame(vm: &Vm) {
    vm.reserve_frame(vm.frame.get());
}

pub extern "sysv64" fn throw(vm: &Vm, value: Value) -> ! {
    vm.fail(format!("Uncaught {}", vm.inspect(value)))
}

pub extern "sysv64" fn not_callable(vm: &Vm, value: Value, _: Value, name: Value) -> ! {
    let name = if name.is_string() { vm.to_text(name) } else { vm.inspect(value) };
    vm.fail(format!("TypeError: {name} is not a function"))
}

/// The same for a stub, which serves every name.
pub extern "sysv64" fn not_callable_here(vm: &Vm, value: Value) -> ! {
    not_callable(vm, value, Value::NONE, vm.callees.borrow()[&vm.position.get()])
}

pub extern "sysv64" fn not_constructor(vm: &Vm, function: Value) -> ! {
    let name = &vm.function_info(function).name;
    vm.fail(format!("TypeError: minijs does not support new {name}"))
}

pub extern "sysv64" fn not_defined(vm: &Vm, _: Value, _: Value, name: Value) -> ! {
    vm.fail(format!("ReferenceError: {} is not defined", vm.to_text(name)))
}

pub extern "sysv64" fn safepoint(vm: &Vm, value: Value) -> Value {
    vm.safepoint(value)
}

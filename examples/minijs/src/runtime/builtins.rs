//! The standard library, as far as the subset has one.

use std::cell::Cell;
use std::f64::consts::{E, LN_2, LN_10, PI, SQRT_2};
use std::hash::{BuildHasher, RandomState};
use std::time::{SystemTime, UNIX_EPOCH};

use super::console;
use super::maps::{
    ACCESSOR, CONFIGURABLE, ENUMERABLE, HIDDEN, LENGTH, Map, PLAIN, STRING_MAP, WRITABLE,
};
use super::object::DEFAULT_CAPACITY;
use super::operators::{is_truthy, strictly_equal, type_name};
use super::value::{CONSTRUCT, ENTRY, PROTOTYPE, Type, Value};
use super::vm::{Arguments, CALLEE, FunctionInfo, Native, Static, Vm};

/// The generated code that built-in functions start in.
#[derive(Clone, Copy)]
pub struct Entries {
    /// Calls the function's Rust code.
    pub native: u64,
    /// `Function.prototype.call`.
    pub call: u64,
    /// `Array.prototype.push`.
    pub push: u64,
    /// Fails: the function is not a constructor.
    pub no_construct: u64,
}

type Methods = &'static [(&'static str, Native)];

const OBJECT: Methods = &[
    ("create", create),
    ("defineProperty", |vm, a| {
        let key = vm.to_key(a.get(1));
        define_property(vm, a.get(0), key, a.get(2));
        a.get(0)
    }),
    ("setPrototypeOf", |vm, a| {
        vm.set_prototype(vm.expect_object(a.get(0)), a.get(1));
        a.get(0)
    }),
];

const OBJECT_PROTOTYPE: Methods = &[
    ("valueOf", |_, a| a.this()),
    ("toString", |vm, a| {
        let class = match a.this() {
            Value::NULL => "null",
            this if this.is(Type::Array) => "array",
            this => type_name(this),
        };
        vm.string(&format!("[object {}{}]", class[..1].to_uppercase(), &class[1..]))
    }),
    ("hasOwnProperty", |vm, a| {
        let key = vm.to_key(a.get(0));
        Value::boolean(vm.has_own(a.this(), key))
    }),
];

const FUNCTION_PROTOTYPE: Methods = &[
    ("apply", |vm, a| match a.get(1) {
        list if list.is_nullish() => vm.call(a.this(), a.get(0), &[]),
        list => {
            let indexes = 0..vm.expect(list, Type::Array, "an array").length();
            let list: Vec<_> = indexes.map(|i| Cell::new(list.element(i).get().filled())).collect();
            vm.call(a.this(), a.get(0), &list)
        }
    }),
    ("toString", |vm, a| match vm.function_info(a.this()) {
        info if info.span.is_empty() => {
            vm.string(&format!("function {}() {{ [native code] }}", info.name))
        }
        info => vm.string(&vm.source.text[info.span.start as usize..info.span.end as usize]),
    }),
];

const ARRAY_PROTOTYPE: Methods = &[
    ("push", |vm, a| {
        let array = vm.expect(a.this(), Type::Array, "an array");
        a.all().iter().for_each(|item| vm.set_element(array, array.length(), item.get()));
        Value::int(array.length() as i32)
    }),
    ("pop", |vm, a| vm.pop(vm.expect(a.this(), Type::Array, "an array")).filled()),
    ("join", |vm, a| join(vm, a, a.get(0))),
    ("toString", |vm, a| join(vm, a, Value::UNDEFINED)),
];

const STRING_PROTOTYPE: Methods = &[
    ("toString", |vm, a| vm.to_string(primitive(vm, a))),
    ("split", split),
    ("charCodeAt", |vm, a| {
        let index = vm.to_number(a.get(0)) as i64 as usize;
        let unit = vm.to_string(a.this()).units().get(index);
        Value::number(unit.map_or(f64::NAN, |unit| unit.get().into()))
    }),
];

const NUMBER_PROTOTYPE: Methods = &[
    ("toString", number_to_string),
    ("toFixed", |vm, a| match (vm.to_number(primitive(vm, a)), vm.to_number(a.get(0))) {
        (_, digits) if digits <= -1.0 || digits >= 101.0 => {
            vm.fail("RangeError: toFixed() takes 0 to 100 digits")
        }
        (number, digits) => vm.string(ryu_js::Buffer::new().format_to_fixed(number, digits as u8)),
    }),
];

const BOOLEAN_PROTOTYPE: Methods = &[("toString", |vm, a| vm.to_string(primitive(vm, a)))];

const ERROR_PROTOTYPE: Methods = &[("toString", |vm, a| {
    let parts = ["name", "message"].map(|name| vm.to_text(vm.get(a.this(), vm.name(name))));
    vm.string(&parts.join(if parts.contains(&String::new()) { "" } else { ": " }))
})];

const MATH: Methods = &[
    ("abs", |vm, a| unary(vm, a, f64::abs)),
    ("floor", |vm, a| unary(vm, a, f64::floor)),
    ("ceil", |vm, a| unary(vm, a, f64::ceil)),
    ("round", |vm, a| unary(vm, a, |x| if x - x.floor() < 0.5 { x.floor() } else { x.ceil() })),
    ("sqrt", |vm, a| unary(vm, a, f64::sqrt)),
    ("exp", |vm, a| unary(vm, a, f64::exp)),
    ("log", |vm, a| unary(vm, a, f64::ln)),
    ("sin", |vm, a| unary(vm, a, f64::sin)),
    ("cos", |vm, a| unary(vm, a, f64::cos)),
    ("tan", |vm, a| unary(vm, a, f64::tan)),
    ("asin", |vm, a| unary(vm, a, f64::asin)),
    ("acos", |vm, a| unary(vm, a, f64::acos)),
    ("atan", |vm, a| unary(vm, a, f64::atan)),
    ("atan2", |vm, a| Value::number(vm.to_number(a.get(0)).atan2(vm.to_number(a.get(1))))),
    ("pow", |vm, a| match (vm.to_number(a.get(0)), vm.to_number(a.get(1))) {
        (base, power) if base.abs() == 1.0 && !power.is_finite() => Value::number(f64::NAN),
        (base, power) => Value::number(base.powf(power)),
    }),
    ("min", |vm, a| extreme(vm, a, f64::INFINITY, |a, b| a.total_cmp(&b).is_lt())),
    ("max", |vm, a| extreme(vm, a, f64::NEG_INFINITY, |a, b| a.total_cmp(&b).is_gt())),
    ("random", |_, _| {
        Value::number((RandomState::new().hash_one(0) >> 11) as f64 / (1_u64 << 53) as f64)
    }),
];

const MATH_CONSTANTS: [(&str, f64); 5] =
    [("PI", PI), ("E", E), ("LN2", LN_2), ("LN10", LN_10), ("SQRT2", SQRT_2)];

const DATE: Methods = &[("now", |_, _| {
    Value::number(SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |t| t.as_millis()) as f64)
})];

struct Installer<'a> {
    vm: &'a Vm,
    entries: Entries,
}

impl Installer<'_> {
    fn function(&self, name: &str, native: Native) -> Value {
        let info = FunctionInfo {
            name: name.to_owned(),
            entry: self.entries.native,
            construct: self.entries.no_construct,
            native: Some(native),
            ..FunctionInfo::default()
        };
        self.vm.new_function(self.vm.add_function(info), Value::NONE)
    }

    fn property(&self, object: Value, name: &str, value: Value) {
        self.vm.add(object, self.vm.name(name), HIDDEN, value);
    }

    fn methods(&self, object: Value, methods: Methods) -> Value {
        methods.iter().for_each(|&(name, f)| self.property(object, name, self.function(name, f)));
        object
    }

    fn global(&self, name: &str, value: Value) -> Value {
        self.vm.words[self.vm.global(self.vm.name(name))].set(value);
        value
    }

    /// A global function with a prototype.
    fn class(&self, name: &str, native: Native, prototype: Value, methods: Methods) -> Value {
        let function = self.function(name, native);
        function.word(PROTOTYPE).set(self.methods(prototype, methods));
        self.property(prototype, "constructor", function);
        self.global(name, function)
    }

    /// A class that does the same with `new` as without.
    fn constructor(&self, name: &str, native: Native, prototype: Value, methods: Methods) -> Value {
        let function = self.class(name, native, prototype, methods);
        function.word(CONSTRUCT).set(Value(self.entries.native));
        function
    }
}

pub fn install(vm: &Vm, entries: Entries) {
    let set_static = |which: Static, value: Value| {
        vm.words[which as usize].set(value);
        value
    };
    let template = |which: Static, ty: Type, prototype: Value, name: &str, flags: u8| {
        let template = set_static(which, vm.new_object(ty, prototype, 1));
        vm.add(template, vm.name(name), flags, Value::NONE);
    };
    // STRING_MAP and NULL_PROTOTYPE_MAP.
    vm.maps.borrow_mut().0.extend([Map::new(Type::String, Value::NULL, 1), Map::default()]);
    vm.length.set(vm.name("length"));
    let objects = set_static(Static::ObjectPrototype, vm.new_object(Type::Object, Value::NULL, 0));
    let [functions, arrays, strings, numbers, booleans, errors] =
        std::array::from_fn(|_| vm.new_plain_object(0));
    template(Static::PrototypeTemplate, Type::Object, objects, "constructor", HIDDEN);
    template(Static::FunctionTemplate, Type::Function, functions, "prototype", WRITABLE);
    template(Static::ArrayTemplate, Type::Array, arrays, "length", WRITABLE | LENGTH);
    set_static(Static::NumberPrototype, numbers);
    set_static(Static::BooleanPrototype, booleans);
    set_static(Static::ErrorPrototype, errors);
    set_static(Static::Global, vm.new_plain_object(DEFAULT_CAPACITY));
    vm.make_prototype(strings);
    vm.maps.borrow_mut()[STRING_MAP].prototype = strings;
    vm.maps.borrow_mut()[STRING_MAP].insert(vm.length.get(), LENGTH);

    let it = Installer { vm, entries };
    it.methods(it.constructor("Object", object, objects, OBJECT_PROTOTYPE), OBJECT);
    it.class("Function", unsupported, functions, FUNCTION_PROTOTYPE);
    let call = it.function("call", unsupported);
    call.word(ENTRY).set(Value(entries.call));
    it.property(functions, "call", call);
    it.constructor("Array", array, arrays, ARRAY_PROTOTYPE);
    vm.get(arrays, vm.name("push")).word(ENTRY).set(Value(entries.push));
    let string: Native = |vm, a| a.all().first().map_or(vm.name(""), |x| vm.to_string(x.get()));
    it.class("String", string, strings, STRING_PROTOTYPE);
    it.methods(numbers, NUMBER_PROTOTYPE);
    it.methods(booleans, BOOLEAN_PROTOTYPE);
    it.methods(it.global("Date", it.function("Date", unsupported)), DATE);
    it.property(errors, "message", vm.name(""));
    it.property(errors, "name", vm.name("Error"));
    it.constructor("Error", error, errors, ERROR_PROTOTYPE);
    let math = vm.new_plain_object((MATH.len() + MATH_CONSTANTS.len()) as u16);
    it.global("Math", it.methods(math, MATH));
    MATH_CONSTANTS.iter().for_each(|(name, x)| vm.add(math, vm.name(name), 0, Value::number(*x)));
    it.global("console", it.methods(vm.new_plain_object(1), &[("log", console::log)]));
}

fn unsupported(vm: &Vm, arguments: Arguments) -> Value {
    let name = &vm.function_info(arguments.0[CALLEE].get()).name;
    vm.fail(format!("TypeError: minijs does not support {name}()"))
}

fn object(vm: &Vm, arguments: Arguments) -> Value {
    match arguments.get(0) {
        value if value.is_nullish() => vm.new_plain_object(DEFAULT_CAPACITY),
        value => vm.expect_object(value),
    }
}

fn array(vm: &Vm, arguments: Arguments) -> Value {
    match arguments.all() {
        [length] if length.get().as_number().is_some() => {
            vm.new_array(vm.to_length(length.get()), &[])
        }
        items => vm.new_array(items.len(), items),
    }
}

fn error(vm: &Vm, arguments: Arguments) -> Value {
    let message = (arguments.get(0) != Value::UNDEFINED).then(|| vm.to_string(arguments.get(0)));
    let error =
        vm.new_object(Type::Object, vm.get_static(Static::ErrorPrototype), DEFAULT_CAPACITY);
    message.inspect(|message| vm.add(error, vm.name("message"), HIDDEN, *message));
    error
}

fn create(vm: &Vm, arguments: Arguments) -> Value {
    let mut object = vm.new_object(Type::Object, arguments.get(0), DEFAULT_CAPACITY);
    for key in vm.own_keys(arguments.get(1)) {
        let descriptor = vm.keeping(&mut object, || vm.get(arguments.get(1), key));
        define_property(vm, object, key, descriptor);
    }
    object
}

/// Runs no JavaScript: a descriptor's own getters are refused.
fn define_property(vm: &Vm, object: Value, key: Value, descriptor: Value) {
    let field = |name: &str| {
        let found = vm.find(vm.expect_object(descriptor), vm.name(name))?;
        if found.property.has(ACCESSOR) {
            vm.fail("TypeError: minijs does not support getters on a descriptor");
        }
        Some(found.value())
    };
    let old = vm.find_own(vm.expect_object(object), key);
    let old_flags = old.map_or(0, |old| old.property.flags);
    let mut flags = old_flags;
    for (name, flag) in
        [("writable", WRITABLE), ("enumerable", ENUMERABLE), ("configurable", CONFIGURABLE)]
    {
        flags = field(name)
            .map_or(flags, |on| if is_truthy(on) { flags | flag } else { flags & !flag });
    }
    let (value, pair) = (field("value"), [field("get"), field("set")]);
    let (is_data, is_accessor) = (value.or(field("writable")).is_some(), pair != [None; 2]);
    if is_data && is_accessor {
        vm.fail("TypeError: A property cannot have both accessors and a value");
    }
    if let Some(old) = old.filter(|old| !old.property.has(CONFIGURABLE)) {
        let rewrites = value.is_some_and(|value| !strictly_equal(value, old.value()));
        let frozen = !old.property.has(WRITABLE) && (rewrites || flags != old_flags);
        if is_accessor || frozen || (flags ^ old_flags) & PLAIN & !WRITABLE != 0 {
            vm.fail(format!("TypeError: Cannot redefine property {}", vm.inspect(key)));
        }
    }
    if is_accessor || !is_data && old_flags & ACCESSOR != 0 {
        for half in pair.into_iter().flatten().filter(|half| *half != Value::UNDEFINED) {
            vm.expect(half, Type::Function, "a function");
        }
        vm.define_accessor(object, key, flags, pair);
    } else {
        let kept = old.filter(|old| !old.property.has(ACCESSOR)).map(|old| old.value());
        vm.define(object, key, flags & PLAIN, value.or(kept).unwrap_or(Value::UNDEFINED));
    }
}

fn join(vm: &Vm, arguments: Arguments, separator: Value) -> Value {
    let separator = if separator == Value::UNDEFINED { vm.name(",") } else { separator };
    let separator = vm.to_string(separator).units().to_vec();
    let mut units: Vec<Cell<u16>> = Vec::new();
    for index in 0..vm.expect(arguments.this(), Type::Array, "an array").length() {
        units.extend_from_slice(if index > 0 { &separator[..] } else { &[] });
        let item = vm.get(arguments.this(), Value::int(index as i32));
        units.extend_from_slice(if item.is_nullish() { &[] } else { vm.to_string(item).units() });
        if units.len() >= 1 << 28 {
            vm.fail("RangeError: Invalid string length");
        }
    }
    vm.new_string(&[&units])
}

/// The receiver of a method of strings, numbers or booleans.
fn primitive(vm: &Vm, arguments: Arguments) -> Value {
    if arguments.this().is_object() {
        vm.fail("TypeError: this method needs a primitive value");
    }
    arguments.this()
}

fn split(vm: &Vm, arguments: Arguments) -> Value {
    let string = vm.to_string(primitive(vm, arguments)).units();
    let separator = Some(arguments.get(0)).filter(|s| s.is_string() && arguments.all().len() == 1);
    let parts: Vec<&[Cell<u16>]> = match separator.map(Value::units) {
        Some([]) => string.chunks(1).collect(),
        Some([separator]) => string.split(|unit| unit == separator).collect(),
        _ => vm.fail("TypeError: minijs splits at one character only, with no limit"),
    };
    let parts: Vec<_> = parts.into_iter().map(|part| Cell::new(vm.new_string(&[part]))).collect();
    vm.new_array(parts.len(), &parts)
}

fn number_to_string(vm: &Vm, arguments: Arguments) -> Value {
    let number = vm.to_number(primitive(vm, arguments));
    let radix =
        if arguments.get(0).is_nullish() { 10 } else { vm.to_number(arguments.get(0)) as u64 };
    if radix == 10 {
        return vm.to_string(Value::number(number));
    }
    if !(2..=36).contains(&radix) || number.fract() != 0.0 || number.abs() > (1_u64 << 53) as f64 {
        vm.fail("RangeError: minijs takes a radix of 2 to 36, for integers only");
    }
    let rests =
        std::iter::successors(Some(number.abs() as u64), |n| (*n >= radix).then(|| n / radix));
    let digits = rests.filter_map(|rest| char::from_digit((rest % radix) as u32, radix as u32));
    let reversed: String = digits.chain((number < 0.0).then_some('-')).collect();
    vm.string(&reversed.chars().rev().collect::<String>())
}

fn unary(vm: &Vm, arguments: Arguments, function: impl Fn(f64) -> f64) -> Value {
    Value::number(function(vm.to_number(arguments.get(0))))
}

fn extreme(vm: &Vm, arguments: Arguments, start: f64, beats: impl Fn(f64, f64) -> bool) -> Value {
    let numbers = arguments.all().iter().map(|argument| vm.to_number(argument.get()));
    let better =
        |best: f64, x: f64| if x.is_nan() || !best.is_nan() && beats(x, best) { x } else { best };
    Value::number(numbers.fold(start, better))
}

//! Conversions and operators, for the operands that generated code does not handle itself.
//!
//! Converting an object calls its `valueOf` or `toString`, which is a safepoint.

use std::cell::Cell;
use std::cmp::Ordering;

use super::value::{PROTOTYPE, Type, Value};
use super::vm::Vm;
use crate::syntax::ast::{Binary, is_test};

pub fn is_truthy(value: Value) -> bool {
    match value.as_number() {
        Some(number) => number != 0.0 && !number.is_nan(),
        None if value.is_string() => !value.units().is_empty(),
        None => value == Value::TRUE || value.is_object(),
    }
}

pub fn strictly_equal(a: Value, b: Value) -> bool {
    match (a.as_number(), b.as_number()) {
        (Some(a), Some(b)) => a == b,
        _ => a == b || a.is_string() && b.is_string() && a.units() == b.units(),
    }
}

pub fn type_name(value: Value) -> &'static str {
    match value {
        Value::UNDEFINED | Value::HOLE => "undefined",
        Value::TRUE | Value::FALSE => "boolean",
        _ if value.as_number().is_some() => "number",
        _ if value.is_string() => "string",
        _ if value.is(Type::Function) => "function",
        _ => "object",
    }
}

fn to_int32(number: f64) -> i32 {
    (number % 4_294_967_296.0) as i64 as i32
}

fn parse_number(text: &str) -> f64 {
    let text = text.trim();
    let radix: u32 = match text.get(..2) {
        Some("0x" | "0X") => 16,
        Some("0o" | "0O") => 8,
        Some("0b" | "0B") => 2,
        _ if text.is_empty() => return 0.0,
        // Rust also accepts `inf` and `infinity`.
        _ if text.contains(['i', 'I']) && !text.ends_with("Infinity") => return f64::NAN,
        _ => return text.parse().unwrap_or(f64::NAN),
    };
    let digits = text[2..].chars().map(|c| c.to_digit(radix).map_or(f64::NAN, f64::from));
    digits.reduce(|sum, digit| sum * f64::from(radix) + digit).unwrap_or(f64::NAN)
}

/// The integer that `units` is the usual spelling of.
fn parse_index(units: &[Cell<u16>]) -> Option<i32> {
    if units.is_empty() || units.len() > 1 && units[0].get() == u16::from(b'0') {
        return None;
    }
    units.iter().try_fold(0_i32, |index, unit| {
        index.checked_mul(10)?.checked_add(char::from_u32(unit.get().into())?.to_digit(10)? as i32)
    })
}

impl Vm {
    pub fn to_primitive(&self, mut value: Value, methods: [&str; 2]) -> Value {
        if !value.is_object() {
            return value;
        }
        for name in methods {
            let object = value;
            let method = self.keeping(&mut value, || self.get(object, self.name(name)));
            if method.is(Type::Function) {
                let object = value;
                let result = self.keeping(&mut value, || self.call(method, object, &[]));
                if !result.is_object() {
                    return result;
                }
            }
        }
        self.fail("TypeError: Cannot convert object to primitive value")
    }

    #[inline]
    pub fn to_number(&self, value: Value) -> f64 {
        value.as_number().unwrap_or_else(|| {
            match self.to_primitive(value, ["valueOf", "toString"]) {
                Value::NULL | Value::FALSE => 0.0,
                Value::TRUE => 1.0,
                value if value.is_string() => parse_number(&self.to_text(value)),
                value => value.as_number().unwrap_or(f64::NAN),
            }
        })
    }

    pub fn to_length(&self, value: Value) -> usize {
        match value.as_number().and_then(|number| Value::number(number + 0.0).as_int()) {
            Some(length @ 0..) => length as usize,
            _ => self.fail("RangeError: Invalid array length"),
        }
    }

    pub fn to_string(&self, value: Value) -> Value {
        match self.to_primitive(value, ["toString", "valueOf"]) {
            value if value.is_string() => value,
            value if let Some(number) = value.as_number() => {
                self.string(ryu_js::Buffer::new().format(number))
            }
            value => self.string(&self.inspect(value)),
        }
    }

    /// `String(value)`, for Rust.
    pub fn to_text(&self, value: Value) -> String {
        String::from_utf16_lossy(&self.to_string(value).to_units())
    }

    pub fn string(&self, text: &str) -> Value {
        self.new_string(&[&text.encode_utf16().map(Cell::new).collect::<Vec<_>>()])
    }

    /// The one word for a property key: an integer that is not negative, or else a name.
    #[inline]
    pub fn to_key(&self, value: Value) -> Value {
        if value.as_int().is_some_and(|index| index >= 0) {
            return value;
        }
        let string = if value.is_string() { value } else { self.to_string(value) };
        match parse_index(string.units()) {
            Some(index) => Value::int(index),
            None if string.is(Type::Name) => string,
            None => self.intern(&string.to_units()),
        }
    }

    /// As [`to_key`](Self::to_key), while it keeps `other` up to date.
    #[inline]
    pub fn to_key_keeping(&self, key: Value, other: &mut Value) -> Value {
        if key.is_object() { self.keeping(other, || self.to_key(key)) } else { self.to_key(key) }
    }

    fn to_primitives(&self, mut a: Value, mut b: Value) -> (Value, Value) {
        if a.is_object() || b.is_object() {
            a = self.keeping(&mut b, || self.to_primitive(a, ["valueOf", "toString"]));
            b = self.keeping(&mut a, || self.to_primitive(b, ["valueOf", "toString"]));
        }
        (a, b)
    }

    fn loosely_equal(&self, a: Value, b: Value) -> bool {
        if a.is_nullish() || b.is_nullish() || a.is_object() && b.is_object() {
            return a == b || a.is_nullish() && b.is_nullish();
        }
        self.compare(a, b) == Some(Ordering::Equal)
    }

    fn compare(&self, a: Value, b: Value) -> Option<Ordering> {
        let (a, b) = self.to_primitives(a, b);
        if a.is_string() && b.is_string() {
            return Some(a.units().cmp(b.units()));
        }
        self.to_number(a).partial_cmp(&self.to_number(b))
    }

    fn test(&self, operator: Binary, a: Value, mut b: Value) -> bool {
        match operator {
            Binary::LessThan => self.compare(a, b).is_some_and(Ordering::is_lt),
            Binary::LessEqualThan => self.compare(a, b).is_some_and(Ordering::is_le),
            Binary::GreaterThan => self.compare(a, b).is_some_and(Ordering::is_gt),
            Binary::GreaterEqualThan => self.compare(a, b).is_some_and(Ordering::is_ge),
            Binary::Equality => self.loosely_equal(a, b),
            Binary::In => {
                let key = self.to_key_keeping(a, &mut b);
                self.has(self.expect_object(b), key)
            }
            Binary::Instanceof => {
                let prototype = self.expect(b, Type::Function, "a function").word(PROTOTYPE).get();
                a.is_object() && self.chain(a).skip(1).any(|link| link == prototype)
            }
            _ => strictly_equal(a, b),
        }
    }

    pub fn expect_object(&self, value: Value) -> Value {
        if value.is_object() { value } else { self.mistyped(value, "an object") }
    }

    pub fn binary(&self, operator: Binary, a: Value, b: Value) -> Value {
        if is_test(operator) {
            return Value::boolean(self.test(operator, a, b));
        }
        let (a, b) = self.to_primitives(a, b);
        if operator == Binary::Addition && (a.is_string() || b.is_string()) {
            return self.new_string(&[self.to_string(a).units(), self.to_string(b).units()]);
        }
        let (a, b) = (self.to_number(a), self.to_number(b));
        Value::number(match operator {
            Binary::Addition => a + b,
            Binary::Subtraction => a - b,
            Binary::Multiplication => a * b,
            Binary::Division => a / b,
            Binary::Remainder => a % b,
            Binary::BitwiseAnd => (to_int32(a) & to_int32(b)).into(),
            Binary::BitwiseOR => (to_int32(a) | to_int32(b)).into(),
            Binary::BitwiseXOR => (to_int32(a) ^ to_int32(b)).into(),
            Binary::ShiftLeft => to_int32(a).wrapping_shl(to_int32(b) as u32).into(),
            Binary::ShiftRight => to_int32(a).wrapping_shr(to_int32(b) as u32).into(),
            _ => (to_int32(a) as u32).wrapping_shr(to_int32(b) as u32).into(),
        })
    }
}

//! `console.log`, and values in messages. Primitives look as they do in node; an object always
//! takes one line.

use std::io::{self, Write};

use super::maps::ACCESSOR;
use super::value::{Type, Value};
use super::vm::{Arguments, Static, Vm};

const MAX_DEPTH: u32 = 2;
const MAX_ENTRIES: usize = 100;

pub fn log(vm: &Vm, arguments: Arguments) -> Value {
    let show = |value: Value| if value.is_string() { vm.to_text(value) } else { vm.inspect(value) };
    let mut rest = arguments.all().iter().map(|argument| argument.get());
    let mut line = rest.next().map_or(String::new(), show);
    if arguments.get(0).is_string() && rest.len() > 0 {
        let format = std::mem::take(&mut line);
        let mut characters = format.chars().peekable();
        while let Some(character) = characters.next() {
            let takes = |next: &char| *next == '%' || "sdif".contains(*next) && rest.len() > 0;
            match characters.next_if(|next| character == '%' && takes(next)) {
                None | Some('%') => line.push(character),
                Some(letter) => line.extend(rest.next().map(|value| match letter {
                    's' => show(value),
                    'i' => show(Value::number(vm.to_number(value).trunc())),
                    _ => show(Value::number(vm.to_number(value))),
                })),
            }
        }
    }
    rest.for_each(|value| line.extend([" ", &show(value)]));

    if let Err(error) = writeln!(io::stdout(), "{line}") {
        vm.exit(Some(format!("cannot write the output: {error}")));
    }
    Value::UNDEFINED
}

impl Vm {
    /// Describes `value`, and runs no JavaScript.
    pub fn inspect(&self, value: Value) -> String {
        self.inspect_at(value, 0)
    }

    fn inspect_at(&self, value: Value, depth: u32) -> String {
        match value {
            Value::UNDEFINED => "undefined".to_owned(),
            Value::NULL => "null".to_owned(),
            Value::TRUE | Value::FALSE => (value == Value::TRUE).to_string(),
            _ if value == Value::number(-0.0) => "-0".to_owned(),
            _ if value.is_string() => format!("'{}'", self.to_text(value).escape_debug()),
            _ if !value.is_object() => self.to_text(value),
            _ if value.is(Type::Function) => match self.function_info(value).name.as_str() {
                "" => "[Function (anonymous)]".to_owned(),
                name => format!("[Function: {}]", name.escape_debug()),
            },
            _ if self.is_error(value) => {
                let text = |name| self.data(value, name).filter(|text| text.is_string());
                let parts = ["name", "message"].into_iter().filter_map(text);
                let parts = parts.map(|part| self.to_text(part)).filter(|part| !part.is_empty());
                parts.collect::<Vec<String>>().join(": ")
            }
            _ => self.inspect_object(value, depth),
        }
    }

    fn is_error(&self, value: Value) -> bool {
        self.chain(value).any(|link| link == self.get_static(Static::ErrorPrototype))
    }

    fn data(&self, object: Value, name: &str) -> Option<Value> {
        let found = self.find(object, self.name(name))?;
        (!found.property.has(ACCESSOR)).then(|| found.value())
    }

    /// The name of the object's constructor.
    pub fn class_name(&self, object: Value) -> &'static str {
        let constructor = self.data(object, "constructor").filter(|c| c.is(Type::Function));
        let name = constructor.map(|constructor| self.function_info(constructor).name.as_str());
        name.filter(|name| !name.is_empty()).unwrap_or("Object")
    }

    fn inspect_object(&self, object: Value, depth: u32) -> String {
        let is_array = object.is(Type::Array);
        let class = self.class_name(object);
        let keys = self.own_keys(object);
        if depth > MAX_DEPTH && !keys.is_empty() {
            return format!("[{class}]");
        }
        let entry = |&key: &Value| {
            let shown = match self.find_own(object, key) {
                Some(found) if found.property.has(ACCESSOR) => "[Getter/Setter]".to_owned(),
                _ => self.inspect_at(self.get(object, key), depth + 1),
            };
            if is_array && key.as_int().is_some() {
                return shown;
            }
            format!("{}: {shown}", self.to_text(key).escape_debug())
        };
        let mut entries: Vec<String> = keys.iter().take(MAX_ENTRIES).map(entry).collect();
        if keys.len() > MAX_ENTRIES {
            entries.push(format!("... {} more items", keys.len() - MAX_ENTRIES));
        }
        let inside =
            if entries.is_empty() { String::new() } else { format!(" {} ", entries.join(", ")) };
        match class {
            _ if is_array => format!("[{inside}]"),
            "Object" => format!("{{{inside}}}"),
            _ => format!("{class} {{{inside}}}"),
        }
    }
}

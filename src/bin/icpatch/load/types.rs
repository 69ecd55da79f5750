//! What the type profile calls a value.

use std::borrow::Cow;

use icpatch::heap::{Heap, Value, View};

/// The JSON type, or for an object its keys in order, such as `{x, y}`.
pub fn name(value: Value) -> Cow<'static, str> {
    match value.view() {
        View::Null => "null".into(),
        View::Bool(_) => "boolean".into(),
        View::Int(_) | View::Number(_) => "number".into(),
        View::String(_) => "string".into(),
        View::Array => "array".into(),
        View::Object if value.keys().nth(Heap::WIDEST_MAP).is_some() => "dictionary".into(),
        View::Object => {
            format!("{{{}}}", value.keys().map(key).collect::<Vec<_>>().join(", ")).into()
        }
    }
}

/// Puts a key in backquotes unless it is plain, so that `a, b` cannot pass for two keys.
fn key(bytes: &[u8]) -> Cow<'_, str> {
    let text: Cow<str> = String::from_utf8_lossy(bytes);
    if text.is_empty() || text.contains([',', ' ', '`']) {
        format!("`{}`", text.replace('`', "``")).into()
    } else {
        text
    }
}

//! Text from a log, made safe to print.

use super::log::{Record, text};

/// Text from the log as one field: bare if it is a plain word, else quoted and escaped.
pub fn field(text: &str) -> String {
    let escaped = text.escape_debug().to_string();
    let is_plain: bool = escaped == text && !text.is_empty() && !text.contains([' ', ',']);
    if is_plain { escaped } else { format!("\"{escaped}\"") }
}

/// Text from the log as part of a line.
pub fn prose(text: &str) -> String {
    text.escape_debug().to_string().replace("\\'", "'")
}

/// A reason, and its detail if that is not empty.
pub fn with_detail(reason: &str, detail: &str) -> String {
    if detail.is_empty() { field(reason) } else { format!("{} ({})", field(reason), prose(detail)) }
}

/// A map, and the VM's description of it if there is one.
pub fn described(map: &str, description: Option<&str>) -> String {
    description.map_or_else(|| field(map), |it| format!("{} {}", field(map), prose(it)))
}

/// Where an event's site is, as one field: `function@file:line:column`, less what is unknown.
pub fn place(record: &Record) -> String {
    let mut place = text(&record.function).to_owned();
    if let Some(file) = record.file.as_deref().filter(|file| !file.is_empty()) {
        place = format!("{place}@{file}");
    }
    if let Some(position) = record.position.filter(|position| position.line != 0) {
        place = format!("{place}:{}:{}", position.line, position.column);
    }
    field(&place)
}

//! Text from a log, made safe to print.

use std::fmt;

use super::log::{Record, text};

/// Text from the log as one field: bare if it is a plain word, else quoted and escaped.
pub struct Field<'a>(pub &'a str);

impl fmt::Display for Field<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let escaped = self.0.escape_debug().to_string();
        if escaped == self.0 && !escaped.is_empty() && !escaped.contains([' ', ',']) {
            f.write_str(self.0)
        } else {
            write!(f, "\"{escaped}\"")
        }
    }
}

/// Text from the log as part of a line.
pub struct Prose<'a>(pub &'a str);

impl fmt::Display for Prose<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.escape_debug().to_string().replace("\\'", "'"))
    }
}

/// A reason, and its detail if that is not empty.
pub struct Why<'a>(pub &'a str, pub &'a str);

impl fmt::Display for Why<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self(reason, "") => Field(reason).fmt(f),
            Self(reason, detail) => write!(f, "{} ({})", Field(reason), Prose(detail)),
        }
    }
}

/// Where an event's site is, as one field: `function@file:line:column`, less what is unknown.
pub struct Place<'a>(pub &'a Record<'a>);

impl fmt::Display for Place<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut place = text(&self.0.function).to_owned();
        if let Some(file) = self.0.file.as_deref().filter(|file| !file.is_empty()) {
            place = format!("{place}@{file}");
        }
        if let Some(position) = self.0.position.filter(|position| position.line != 0) {
            place = format!("{place}:{}:{}", position.line, position.column);
        }
        Field(&place).fmt(f)
    }
}

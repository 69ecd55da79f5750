//! Prints heap values as compact JSON.

use std::io::{self, Write};

use icpatch::heap::{Value, View};

/// Writes `value` as one line.
pub fn write_line(out: &mut impl Write, mut value: Value) -> io::Result<()> {
    // Each open container's closing bracket, and the keys and values that are still to come.
    let mut open = Vec::new();
    loop {
        match value.view() {
            View::Null => out.write_all(b"null")?,
            View::Bool(truth) => write!(out, "{truth}")?,
            View::Int(small) => write!(out, "{small}")?,
            View::Number(digits) => out.write_all(digits.as_bytes())?,
            View::String(bytes) => write_string(out, bytes)?,
            container @ (View::Array | View::Object) => {
                let [opening, closing] = if container == View::Array { *b"[]" } else { *b"{}" };
                out.write_all(&[opening])?;
                open.push((closing, value.keys(), value.values().enumerate()));
            }
        }
        value = loop {
            let Some((closing, keys, values)) = open.last_mut() else {
                return out.write_all(b"\n");
            };
            let Some((index, next)) = values.next() else {
                out.write_all(&[*closing])?;
                open.pop();
                continue;
            };
            if index > 0 {
                out.write_all(b",")?;
            }
            if let Some(key) = keys.next() {
                write_string(out, key)?;
                out.write_all(b":")?;
            }
            break next;
        };
    }
}

/// Escapes what JSON must, every other control code, and halves of surrogate pairs.
pub fn write_string(out: &mut impl Write, mut bytes: &[u8]) -> io::Result<()> {
    let may_need_escape = |byte: &u8| matches!(byte, ..b' ' | b'"' | b'\\' | 0x7f | 0xc2 | 0xed);
    out.write_all(b"\"")?;
    while let Some(plain) = bytes.iter().position(may_need_escape) {
        out.write_all(&bytes[..plain])?;
        let (unit, length): (Option<u16>, usize) = match bytes[plain..] {
            [ascii @ ..0x80, ..] => (Some(ascii.into()), 1),
            [0xc2, control @ ..0xa0, ..] => (Some(control.into()), 2),
            [0xed, high @ 0xa0..=0xbf, low, ..] => {
                (Some(0xd000 | u16::from(high & 0x3f) << 6 | u16::from(low & 0x3f)), 3)
            }
            _ => (None, 1),
        };
        match unit {
            Some(unit) => write_escape(out, unit)?,
            None => out.write_all(&[bytes[plain]])?,
        }
        bytes = &bytes[plain + length..];
    }
    out.write_all(bytes)?;
    out.write_all(b"\"")
}

fn write_escape(out: &mut impl Write, unit: u16) -> io::Result<()> {
    let letter: u8 = match u8::try_from(unit) {
        Ok(same @ (b'"' | b'\\')) => same,
        Ok(0x08) => b'b',
        Ok(0x0c) => b'f',
        Ok(b'\n') => b'n',
        Ok(b'\r') => b'r',
        Ok(b'\t') => b't',
        _ => return write!(out, "\\u{unit:04x}"),
    };
    out.write_all(&[b'\\', letter])
}

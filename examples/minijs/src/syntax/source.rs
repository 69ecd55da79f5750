//! A script's text, and places in it.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};

/// A place in the text, in bytes.
pub type Offset = u32;

const MAX_BYTES: usize = 4 << 20;

pub struct Source {
    /// The path, as messages show it.
    pub name: String,
    pub text: String,
    /// Where each line starts, and whether it is ASCII, so that columns are bytes.
    lines: Vec<(usize, bool)>,
}

impl Source {
    pub fn read(path: &Path) -> Result<Self> {
        let name = path.display().to_string().replace(char::is_control, "\u{fffd}");
        let bytes = std::fs::read(path).with_context(|| format!("cannot read {name}"))?;
        if bytes.len() > MAX_BYTES {
            bail!("{name}: a script can be at most {} MiB", MAX_BYTES >> 20);
        }
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        let text = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid()).to_owned();
        let ends = text
            .match_indices(['\n', '\r'])
            .filter(|(index, _)| !text[*index..].starts_with("\r\n"))
            .map(|(index, _)| index + 1);
        let bounds: Vec<usize> = [0].into_iter().chain(ends).chain([text.len()]).collect();
        let lines =
            bounds.array_windows().map(|&[from, to]| (from, text[from..to].is_ascii())).collect();
        let source = Self { name, text, lines };
        if source.text.len() < bytes.len() {
            let place = source.place(source.text.len() as Offset);
            bail!("{place}: the file is not valid UTF-8; save it in that encoding");
        }
        Ok(source)
    }

    /// The line and column of `at`, counted from 1.
    pub fn line_and_column(&self, at: Offset) -> (u32, u32) {
        let at = self.text.floor_char_boundary(at as usize);
        let line = self.lines.partition_point(|&(start, _)| start <= at);
        let (start, is_ascii) = self.lines[line - 1];
        let before = if is_ascii { at - start } else { self.text[start..at].chars().count() };
        (line as u32, before as u32 + 1)
    }

    /// The inverse of [`line_and_column`](Self::line_and_column).
    pub fn offset(&self, line: u32, column: u32) -> Offset {
        let ((start, is_ascii), before) = (self.lines[line as usize - 1], column as usize - 1);
        let characters = self.text[start..].chars().take(before);
        (start + if is_ascii { before } else { characters.map(char::len_utf8).sum() }) as Offset
    }

    pub fn unsupported(&self, at: Offset, what: &str) -> anyhow::Error {
        anyhow!("{}: SyntaxError: minijs does not support {what}", self.place(at))
    }

    /// `file:line:column`
    pub fn place(&self, at: Offset) -> String {
        let (line, column) = self.line_and_column(at);
        format!("{}:{line}:{column}", self.name)
    }
}

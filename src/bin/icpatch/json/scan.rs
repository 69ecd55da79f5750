//! Characters and JSON's tokens from a stream of bytes, each with its line and column.

use std::fmt::Display;
use std::io::Read;

use anyhow::{Error, Result, anyhow};
use icpatch::Position;

use super::decode::Characters;

/// Reads one character ahead, so an error is met without reading the rest of the input.
pub struct Scanner<R> {
    characters: Characters<R>,
    next: Option<char>,
    /// Where `next` is. Columns count characters.
    position: Position,
}

impl<R: Read> Scanner<R> {
    pub fn new(input: R) -> Result<Self> {
        let characters = Characters::new(input)?;
        let mut scanner = Self { characters, next: None, position: Position::new(1, 1) };
        scanner.next = scanner.read()?;
        Ok(scanner)
    }

    pub fn peek(&self) -> Option<char> {
        self.next
    }

    pub fn position(&self) -> Position {
        self.position
    }

    /// Steps over the next character. LF, CRLF and CR each end one line.
    pub fn advance(&mut self) -> Result<()> {
        let passed: Option<char> = self.next;
        let Position { line, column, .. } = self.position;
        self.position = match passed {
            Some('\n' | '\r') => Position::new(line.saturating_add(1), 1),
            _ => Position::new(line, column.saturating_add(1)),
        };
        self.next = self.read()?;
        if (passed, self.next) == (Some('\r'), Some('\n')) {
            self.next = self.read()?;
        }
        Ok(())
    }

    /// Steps over the next character if it is `wanted`.
    pub fn eat(&mut self, wanted: char) -> Result<bool> {
        let found: bool = self.next == Some(wanted);
        if found {
            self.advance()?;
        }
        Ok(found)
    }

    /// Moves characters to `text` while they are `wanted`, and says whether there were any.
    pub fn take_while(&mut self, text: &mut String, wanted: impl Fn(char) -> bool) -> Result<bool> {
        let before: usize = text.len();
        while let Some(next) = self.next.filter(|&next| wanted(next)) {
            text.push(next);
            self.advance()?;
        }
        Ok(text.len() > before)
    }

    pub fn skip_space(&mut self) -> Result<()> {
        while matches!(self.next, Some(' ' | '\t' | '\n' | '\r')) {
            self.advance()?;
        }
        Ok(())
    }

    /// Reads the number that is next, and gives it as it was written.
    pub fn number(&mut self) -> Result<String> {
        let mut text = String::new();
        self.take_one(&mut text, &['-'])?;
        if !self.take_one(&mut text, &['0'])? {
            self.digits(&mut text)?;
        } else if matches!(self.next, Some('0'..='9')) {
            return Err(self.error("a number cannot have a leading zero"));
        }
        if self.take_one(&mut text, &['.'])? {
            self.digits(&mut text)?;
        }
        if self.take_one(&mut text, &['e', 'E'])? {
            self.take_one(&mut text, &['+', '-'])?;
            self.digits(&mut text)?;
        }
        Ok(text)
    }

    /// Reads the string whose opening quote is next.
    pub fn string(&mut self) -> Result<Vec<u8>> {
        let mut bytes: Vec<u8> = Vec::new();
        // Escapes in a row are decoded together, for two of them may make one character.
        let mut escaped: Vec<u16> = Vec::new();
        loop {
            self.advance()?;
            if self.next == Some('\\') {
                escaped.push(self.escape()?);
                continue;
            }
            if !escaped.is_empty() {
                push_utf16(&mut bytes, escaped.drain(..));
            }
            match self.next {
                Some('"') => return self.advance().map(|()| bytes),
                None | Some('\n' | '\r') => return Err(self.expected("a closing `\"`")),
                Some(control @ ..' ') => {
                    let escape = format!("\\u{:04x}", u32::from(control));
                    return Err(self.error(format!("in a string, write {escape} as an escape")));
                }
                Some(plain) => push_char(&mut bytes, plain),
            }
        }
    }

    /// An error at the next character.
    pub fn error(&self, message: impl Display) -> Error {
        error_at(self.position, message)
    }

    /// An error that says what should have come next, and what did.
    pub fn expected(&self, what: &str) -> Error {
        let found: String = match self.next {
            None => "the end of the input".into(),
            Some('\n' | '\r') => "the end of the line".into(),
            Some('`') => "a backquote".into(),
            Some(plain @ ' '..='~') => format!("`{plain}`"),
            Some(other) => format!("`{}`", other.escape_debug()),
        };
        self.error(format!("expected {what}, found {found}"))
    }

    fn take_one(&mut self, text: &mut String, choices: &[char]) -> Result<bool> {
        let Some(next) = self.next.filter(|next| choices.contains(next)) else {
            return Ok(false);
        };
        text.push(next);
        self.advance().map(|()| true)
    }

    fn digits(&mut self, text: &mut String) -> Result<()> {
        let found: bool = self.take_while(text, |next| next.is_ascii_digit())?;
        if found { Ok(()) } else { Err(self.expected("a digit")) }
    }

    /// Reads from a backslash up to the last character of its escape, which stays next.
    fn escape(&mut self) -> Result<u16> {
        self.advance()?;
        Ok(match self.next {
            Some(same @ ('"' | '\\' | '/')) => same as u16,
            Some('b') => 0x08,
            Some('t') => 0x09,
            Some('n') => 0x0a,
            Some('f') => 0x0c,
            Some('r') => 0x0d,
            Some('u') => (0..4).try_fold(0, |unit: u16, _| -> Result<u16> {
                self.advance()?;
                let digit: Option<u32> = self.next.and_then(|next| next.to_digit(16));
                Ok(unit << 4 | digit.ok_or_else(|| self.expected("a hex digit"))? as u16)
            })?,
            _ => return Err(self.expected("one of `\"\\/bfnrtu` after `\\`")),
        })
    }

    fn read(&mut self) -> Result<Option<char>> {
        match (self.characters.next()?, &self.characters.malformed) {
            (None, Some(complaint)) => Err(self.error(complaint)),
            (next, _) => Ok(next),
        }
    }
}

pub fn error_at(Position { line, column, .. }: Position, message: impl Display) -> Error {
    anyhow!("line {line}, column {column}: {message}")
}

fn push_char(bytes: &mut Vec<u8>, character: char) {
    match u8::try_from(character) {
        Ok(ascii @ ..0x80) => bytes.push(ascii),
        _ => bytes.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
    }
}

fn push_utf16(bytes: &mut Vec<u8>, units: impl Iterator<Item = u16>) {
    for decoded in char::decode_utf16(units) {
        match decoded.map_err(|error| error.unpaired_surrogate()) {
            Ok(character) => push_char(bytes, character),
            Err(half) => {
                bytes.extend([0xed, 0x80 | (half >> 6) as u8 & 0x3f, 0x80 | half as u8 & 0x3f]);
            }
        }
    }
}

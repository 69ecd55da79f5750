//! Characters and JSON's tokens from a stream of bytes, each with its line and column.

use std::fmt::Display;
use std::io::{BufReader, Bytes, Chain, Cursor, Read};
use std::str;

use anyhow::{Error, Result, anyhow};
use icpatch::Position;

pub const BYTE_ORDER_MARK: char = '\u{feff}';

#[derive(Clone, Copy)]
enum Encoding {
    Utf8,
    Utf16(fn([u8; 2]) -> u16),
}

/// Reads one character ahead, so an error is met without reading the rest of the input.
pub struct Scanner<R> {
    bytes: Bytes<BufReader<Chain<Cursor<Vec<u8>>, R>>>,
    encoding: Encoding,
    next: Option<char>,
    /// Where `next` is. Columns count characters.
    position: Position,
}

impl<R: Read> Scanner<R> {
    /// Tells UTF-16 from UTF-8 by its byte-order mark, or by the zero in its first character.
    pub fn new(mut input: R) -> Result<Self> {
        let mut start: Vec<u8> = Vec::new();
        input.by_ref().take(4).read_to_end(&mut start)?;
        let encoding = match start[..] {
            [0xff, 0xfe, 0, 0] | [0, 0, 0xfe, 0xff] => {
                return Err(anyhow!("this is UTF-32; convert it to UTF-8 or UTF-16"));
            }
            [0xff, 0xfe, ..] | [1..0x80, 0, ..] => Encoding::Utf16(u16::from_le_bytes),
            [0xfe, 0xff, ..] | [0, 1..0x80, ..] => Encoding::Utf16(u16::from_be_bytes),
            _ => Encoding::Utf8,
        };
        let bytes = BufReader::new(Cursor::new(start).chain(input)).bytes();
        let mut scanner = Self { bytes, encoding, next: None, position: Position::new(1, 1) };
        scanner.next = scanner.decode()?;
        if scanner.next == Some(BYTE_ORDER_MARK) {
            scanner.next = scanner.decode()?;
        }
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
        self.next = self.decode()?;
        if (passed, self.next) == (Some('\r'), Some('\n')) {
            self.next = self.decode()?;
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
                    let code = u32::from(control);
                    return Err(
                        self.error(format!("in a string, write \\u{code:04x} as an escape"))
                    );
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

    fn decode(&mut self) -> Result<Option<char>> {
        let Some(first) = self.bytes.next().transpose()? else {
            return Ok(None);
        };
        match self.encoding {
            Encoding::Utf8 if first.is_ascii() => Ok(Some(first.into())),
            Encoding::Utf8 => self.decode_utf8(first).map(Some),
            Encoding::Utf16(unit) => self.decode_utf16(first, unit).map(Some),
        }
    }

    fn decode_utf8(&mut self, first: u8) -> Result<char> {
        let mut buffer: [u8; 4] = [first; 4];
        let sequence: &mut [u8] = &mut buffer[..first.leading_ones().min(4) as usize];
        for byte in &mut sequence[1..] {
            *byte = self.rest_of_character()?;
        }
        let decoded: Option<char> = str::from_utf8(sequence).ok().and_then(|one| one.parse().ok());
        decoded.ok_or_else(|| {
            self.error(format!("invalid UTF-8 at byte {first:#04x}; convert the text to UTF-8"))
        })
    }

    fn decode_utf16(&mut self, first: u8, unit: fn([u8; 2]) -> u16) -> Result<char> {
        let mut units: [u16; 2] = [unit([first, self.rest_of_character()?]), 0];
        if (0xd800..0xdc00).contains(&units[0]) {
            units[1] = unit([self.rest_of_character()?, self.rest_of_character()?]);
        }
        let decoded: Option<char> = char::decode_utf16(units).next().and_then(Result::ok);
        decoded.ok_or_else(|| self.error("invalid UTF-16: half of a surrogate pair"))
    }

    fn rest_of_character(&mut self) -> Result<u8> {
        let bits: u8 = if matches!(self.encoding, Encoding::Utf8) { 8 } else { 16 };
        let byte: Option<u8> = self.bytes.next().transpose()?;
        byte.ok_or_else(|| self.error(format!("invalid UTF-{bits}: a character is cut short")))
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

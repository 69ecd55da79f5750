//! Builds heap values from JSON or JSON Lines.

use std::io::Read;

use anyhow::Result;
use icpatch::Position;
use icpatch::heap::{Heap, Value};

use super::scan::{Scanner, error_at};

const BYTE_ORDER_MARK: char = '\u{feff}';

/// How many arrays and objects may be open at once.
const NESTING_LIMIT: usize = 1000;

/// The longest that a wrong word is quoted in an error.
const QUOTED_CHARACTERS: usize = 20;

/// An array or an object whose closing bracket is still to come.
enum Open<'h> {
    Array(Vec<Value<'h>>),
    /// The properties so far, and the key whose value is being read.
    Object(Vec<(Vec<u8>, Value<'h>)>, Vec<u8>),
}

/// Reads every value of `input`. White space between them is free, so JSON Lines needs no mode.
pub fn read_all(heap: &Heap, input: impl Read) -> Result<Vec<Value<'_>>> {
    let mut reader = Reader { heap, scanner: Scanner::new(input)?, open: Vec::new() };
    let mut records: Vec<Value> = Vec::new();
    loop {
        reader.skip_space()?;
        match reader.scanner.peek() {
            None => return Ok(records),
            // Files that were joined with `cat` each bring their own mark.
            Some(BYTE_ORDER_MARK) => reader.scanner.advance()?,
            Some(_) => records.push(reader.record()?),
        }
    }
}

struct Reader<'h, R> {
    heap: &'h Heap,
    scanner: Scanner<R>,
    open: Vec<Open<'h>>,
}

impl<'h, R: Read> Reader<'h, R> {
    fn record(&mut self) -> Result<Value<'h>> {
        let mut finished: Option<Value> = None;
        loop {
            self.skip_space()?;
            finished = match finished {
                None => self.begin_value()?,
                Some(value) => match self.open.pop() {
                    Some(container) => self.add(container, value)?,
                    None => return Ok(value),
                },
            };
        }
    }

    /// Reads a whole value, or opens a container and stops before its first value.
    fn begin_value(&mut self) -> Result<Option<Value<'h>>> {
        let Some(bracket @ ('[' | '{')) = self.scanner.peek() else {
            return self.scalar().map(Some);
        };
        if self.open.len() == NESTING_LIMIT {
            let message = format!("nesting is deeper than the limit of {NESTING_LIMIT} levels");
            return Err(self.scanner.error(message));
        }
        self.scanner.advance()?;
        self.skip_space()?;
        let container: Open = match bracket {
            '[' if self.scanner.eat(']')? => return Ok(Some(self.heap.array(&[]))),
            '[' => Open::Array(Vec::new()),
            _ if self.scanner.eat('}')? => {
                return Ok(Some(self.heap.object(&[("", Value::NULL); 0])));
            }
            _ => Open::Object(Vec::new(), self.key()?),
        };
        self.open.push(container);
        Ok(None)
    }

    /// Adds `value` to `container`, which then either ends or is open again for its next value.
    fn add(&mut self, container: Open<'h>, value: Value<'h>) -> Result<Option<Value<'h>>> {
        let container: Open = match container {
            Open::Array(mut elements) => {
                elements.push(value);
                if self.ends_with(']')? {
                    return Ok(Some(self.heap.array(&elements)));
                }
                Open::Array(elements)
            }
            Open::Object(mut properties, key) => {
                properties.push((key, value));
                if self.ends_with('}')? {
                    return Ok(Some(self.heap.object(&properties)));
                }
                Open::Object(properties, self.key()?)
            }
        };
        self.open.push(container);
        Ok(None)
    }

    /// Reads a comma or `bracket`, and says whether it was the bracket.
    fn ends_with(&mut self, bracket: char) -> Result<bool> {
        let start: Position = self.scanner.position();
        if self.scanner.eat(',')? {
            self.skip_space()?;
            if self.scanner.peek() == Some(bracket) {
                return Err(error_at(start, format!("JSON allows no comma before `{bracket}`")));
            }
            Ok(false)
        } else if self.scanner.eat(bracket)? {
            Ok(true)
        } else {
            Err(self.scanner.expected(&format!("`,` or `{bracket}`")))
        }
    }

    /// Reads a key and its colon.
    fn key(&mut self) -> Result<Vec<u8>> {
        if self.scanner.peek() != Some('"') {
            return Err(self.scanner.expected("a key in double quotes"));
        }
        let key: Vec<u8> = self.scanner.string()?;
        self.skip_space()?;
        if self.scanner.eat(':')? { Ok(key) } else { Err(self.scanner.expected("`:`")) }
    }

    fn skip_space(&mut self) -> Result<()> {
        self.scanner.skip_space()?;
        match self.scanner.peek() {
            Some(mark @ ('/' | '#')) => {
                Err(self.scanner.error(format!("found `{mark}`, but JSON has no comments")))
            }
            _ => Ok(()),
        }
    }

    fn scalar(&mut self) -> Result<Value<'h>> {
        let value: Value = match self.scanner.peek() {
            Some('"') => return Ok(self.heap.string(self.scanner.string()?)),
            Some('-' | '0'..='9') => {
                let digits: String = self.scanner.number()?;
                match digits.parse() {
                    Ok(small) if digits != "-0" => Value::int(small),
                    _ => self.heap.number(&digits),
                }
            }
            Some(letter) if letter.is_ascii_alphabetic() => self.word()?,
            _ => return Err(self.scanner.expected("a value")),
        };
        // Without this, the line `2024-12` would pass for two records.
        if self.scanner.peek().is_some_and(|next| next == '-' || next.is_ascii_alphabetic()) {
            return Err(self.scanner.expected("the end of the value"));
        }
        Ok(value)
    }

    fn word(&mut self) -> Result<Value<'h>> {
        let start: Position = self.scanner.position();
        let mut word = String::new();
        while let Some(next) = self.scanner.peek().filter(char::is_ascii_alphanumeric)
            && word.len() < QUOTED_CHARACTERS
        {
            word.push(next);
            self.scanner.advance()?;
        }
        match word.as_str() {
            "null" => Ok(Value::NULL),
            "true" => Ok(Value::bool(true)),
            "false" => Ok(Value::bool(false)),
            _ => Err(error_at(start, format!("expected a value, found `{word}`"))),
        }
    }
}

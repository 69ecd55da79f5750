//! PATH: the part of jq's syntax that is made of `.name`, `."any name"` and `[]`.

use std::io::Read;

use anyhow::Result;
use icpatch::Position;

use crate::json::Scanner;

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    /// Loads a property. The position is that of its name.
    Property(Vec<u8>, Position),
    /// Runs the rest of the path on each element of an array, or each value of an object.
    Each,
}

/// Parses PATH. A dot by itself has no steps.
pub fn parse(path: &[u8]) -> Result<Vec<Step>> {
    let mut scanner = Scanner::new(path)?;
    let mut steps: Vec<Step> = Vec::new();
    scanner.skip_space()?;
    if scanner.peek() != Some('.') {
        return Err(scanner.expected("`.`"));
    }
    while scanner.peek().is_some() {
        if scanner.eat('.')? {
            let position: Position = scanner.position();
            if let Some(name) = name(&mut scanner)? {
                steps.push(Step::Property(name, position));
            } else {
                let error = scanner.expected("a name, a name in double quotes or `[]`");
                scanner.skip_space()?;
                match scanner.peek() {
                    Some('[') => {}
                    None if steps.is_empty() => {}
                    _ => return Err(error),
                }
            }
        } else if scanner.eat('[')? {
            scanner.skip_space()?;
            if !scanner.eat(']')? {
                return Err(scanner.expected("`]` (there are no indexes or slices)"));
            }
            steps.push(Step::Each);
        } else {
            return Err(scanner.expected("`.` or `[]` (write an unusual name as .\"a-b\")"));
        }
        scanner.skip_space()?;
    }
    Ok(steps)
}

/// The text that parses as `steps`.
pub fn print<'a>(steps: impl IntoIterator<Item = &'a Step>) -> String {
    let step = |step: &Step| match step {
        Step::Each => "[]".to_owned(),
        Step::Property(key, _) => match str::from_utf8(key) {
            Ok(key) if key.starts_with(starts_name) && key.chars().all(continues_name) => {
                format!(".{key}")
            }
            _ => {
                let mut text: Vec<u8> = b".".into();
                // Writing to a vector cannot fail.
                _ = crate::json::write_string(&mut text, key);
                String::from_utf8_lossy(&text).into_owned()
            }
        },
    };
    let text: String = steps.into_iter().map(step).collect();
    if text.starts_with('.') { text } else { format!(".{text}") }
}

fn starts_name(c: char) -> bool {
    c.is_alphabetic() || c == '_'
}

fn continues_name(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

fn name(scanner: &mut Scanner<impl Read>) -> Result<Option<Vec<u8>>> {
    match scanner.peek() {
        Some('"') => scanner.string().map(Some),
        Some(first) if starts_name(first) => {
            let mut name = String::new();
            scanner.take_while(&mut name, continues_name)?;
            Ok(Some(name.into_bytes()))
        }
        _ => Ok(None),
    }
}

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

fn name(scanner: &mut Scanner<impl Read>) -> Result<Option<Vec<u8>>> {
    match scanner.peek() {
        Some('"') => scanner.string().map(Some),
        Some(first) if first.is_alphabetic() || first == '_' => {
            let mut name = String::new();
            scanner.take_while(&mut name, |next| next.is_alphanumeric() || next == '_')?;
            Ok(Some(name.into_bytes()))
        }
        _ => Ok(None),
    }
}

//! Disassembly, with patchable fields marked.

use std::fmt;
use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Formatter, IntelFormatter};

/// A disassembly of live code. Addresses in it are offsets from its first byte.
///
/// It prints one instruction to a line, with patchable bytes in brackets:
///
/// ```text
/// 0000  81 3f [07 00 00 00]               cmp dword ptr [rdi], 7
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listing {
    address: usize,
    lines: Vec<Line>,
}

/// One instruction of a [`Listing`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    offset: usize,
    bytes: Vec<u8>,
    text: String,
    patchable: Option<Range<usize>>,
}

impl Listing {
    /// Disassembles a copy of the code at `address`. `fields` are in order of offset.
    pub(crate) fn new(address: usize, code: &[u8], fields: &[Range<usize>]) -> Self {
        let mut formatter = IntelFormatter::new();
        let options = formatter.options_mut();
        options.set_hex_prefix("0x");
        options.set_hex_suffix("");
        options.set_uppercase_hex(false);
        options.set_branch_leading_zeros(false);
        options.set_show_branch_size(false);
        options.set_space_after_operand_separator(true);

        let lines = Decoder::new(64, code, DecoderOptions::NONE).into_iter().map(|instruction| {
            let (start, end) = (instruction.ip() as usize, instruction.next_ip() as usize);
            let mut text = String::new();
            formatter.format(&instruction, &mut text);
            let field = fields.get(fields.partition_point(|field| field.start < start));
            let patchable = field
                .filter(|field| field.end <= end)
                .map(|field| field.start - start..field.end - start);
            Line { offset: start, bytes: code[start..end].to_vec(), text, patchable }
        });
        Self { address, lines: lines.collect() }
    }

    /// The address of the first byte.
    pub fn address(&self) -> usize {
        self.address
    }

    /// The instructions, in order.
    pub fn lines(&self) -> &[Line] {
        &self.lines
    }
}

impl Line {
    /// Where the instruction starts in its listing.
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// Its bytes.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The instruction in Intel syntax.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Which of its [`bytes`](Self::bytes) are patchable.
    pub fn patchable(&self) -> Option<Range<usize>> {
        self.patchable.clone()
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let field: Range<usize> = self.patchable().unwrap_or(usize::MAX..usize::MAX);
        let bytes = self.bytes.iter().enumerate().map(|(at, byte)| {
            let open: &str = if at == field.start { "[" } else { "" };
            let close: &str = if at + 1 == field.end { "]" } else { "" };
            format!("{open}{byte:02x}{close}")
        });
        write!(f, "{:04x}  {:<32}  {}", self.offset, bytes.collect::<Vec<_>>().join(" "), self.text)
    }
}

impl fmt::Display for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lines.iter().try_for_each(|line| writeln!(f, "{line}"))
    }
}

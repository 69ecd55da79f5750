//! Characters from a stream of bytes, decoded by encoding_rs.
//!
//! encoding_rs_io would turn bad bytes into U+FFFD, which a string may also hold by right.

use std::io::{self, BufRead, BufReader, Chain, Cursor, ErrorKind, Read};

use anyhow::{Result, bail};
use encoding_rs::{Decoder, DecoderResult, UTF_8, UTF_16BE, UTF_16LE};

/// The most bytes of decoded text that are held at once.
const CHUNK: usize = 8192;

/// How far back into the previous chunk a bad sequence can start.
const LOOK_BACK: usize = 3;

pub struct Characters<R> {
    input: BufReader<Chain<Cursor<Vec<u8>>, R>>,
    decoder: Decoder,
    /// The bytes that were decoded last, so that an error can quote one.
    recent: Vec<u8>,
    text: String,
    offset: usize,
    /// Nothing more can be decoded.
    has_ended: bool,
    /// What is wrong with the bytes that follow `text`, if they are no character. An earlier error in the
    /// JSON wins.
    pub malformed: Option<String>,
}

impl<R: Read> Characters<R> {
    pub fn new(mut input: R) -> Result<Self> {
        let mut start = Vec::new();
        input.by_ref().take(4).read_to_end(&mut start)?;
        // The decoder follows a byte-order mark by itself. It cannot tell UTF-16 that has none,
        // and it would take UTF-32's mark for UTF-16's.
        let unmarked = match start[..] {
            [0xff, 0xfe, 0, 0] | [0, 0, 0xfe, 0xff] => {
                bail!("this is UTF-32; convert it to UTF-8 or UTF-16")
            }
            [1..0x80, 0, ..] => UTF_16LE,
            [0, 1..0x80, ..] => UTF_16BE,
            _ => UTF_8,
        };
        Ok(Self {
            input: BufReader::new(Cursor::new(start).chain(input)),
            decoder: unmarked.new_decoder(),
            recent: Vec::new(),
            text: String::with_capacity(CHUNK),
            offset: 0,
            has_ended: false,
            malformed: None,
        })
    }

    /// `None` at the end, or at [`malformed`](Self::malformed) bytes. It waits for input only when all that
    /// has arrived is used up.
    #[inline]
    pub fn next(&mut self) -> io::Result<Option<char>> {
        while self.offset == self.text.len() && !self.has_ended {
            self.refill()?;
        }
        let next: Option<char> = self.text[self.offset..].chars().next();
        self.offset += next.map_or(0, char::len_utf8);
        Ok(next)
    }

    #[cold]
    fn refill(&mut self) -> io::Result<()> {
        self.text.clear();
        self.offset = 0;
        let bytes = match self.input.fill_buf() {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(()),
            bytes => bytes?,
        };
        let at_end = bytes.is_empty();
        let (result, read) =
            self.decoder.decode_to_string_without_replacement(bytes, &mut self.text, at_end);
        self.recent.drain(..self.recent.len().saturating_sub(LOOK_BACK));
        self.recent.extend(&bytes[..read]);
        self.input.consume(read);
        if let DecoderResult::Malformed(bad, after) = result {
            self.malformed = Some(self.complaint(usize::from(bad + after), at_end));
        }
        self.has_ended = self.malformed.is_some() || at_end && result == DecoderResult::InputEmpty;
        Ok(())
    }

    /// Describes the bad sequence that starts `back` bytes before the end of `recent`.
    fn complaint(&self, back: usize, at_end: bool) -> String {
        match (self.decoder.encoding() == UTF_8, at_end) {
            (true, true) => "invalid UTF-8: a character is cut short".into(),
            (true, false) => {
                let first = self.recent[self.recent.len() - back];
                format!("invalid UTF-8 at byte {first:#04x}; convert the text to UTF-8")
            }
            (false, true) => "invalid UTF-16: a character is cut short".into(),
            (false, false) => "invalid UTF-16: half of a surrogate pair".into(),
        }
    }
}

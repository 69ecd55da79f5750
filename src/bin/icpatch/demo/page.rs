//! Lays the demo out. Every mark is there without colour too.

use std::env;
use std::io::{self, IsTerminal};

use anyhow::Result;
use clap::builder::styling::{AnsiColor, Style};
use icpatch::Event;
use icpatch::asm::{Line, Listing};
use icpatch::trace::{Sink, Text};

const HEADING: Style = Style::new().bold();
const TRACE: Style = AnsiColor::Cyan.on_default();
const CHANGED: Style = AnsiColor::Yellow.on_default().bold();

/// Room for the longest instruction of a site, with the brackets around its field.
const BYTES_WIDTH: usize = 24;
/// Room for a load and its result.
const CALL_WIDTH: usize = 18;

pub struct Page {
    text: String,
    colour: bool,
}

impl Page {
    /// An empty page, in colour if it is bound for a terminal that wants it.
    pub fn new() -> Self {
        let declined: bool = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || env::var_os("TERM").is_some_and(|terminal| terminal == "dumb");
        Self { text: String::new(), colour: io::stdout().is_terminal() && !declined }
    }

    pub fn finish(self) -> String {
        self.text
    }

    pub fn heading(&mut self, title: &str) {
        self.paragraph(&self.paint(HEADING, title));
    }

    pub fn paragraph(&mut self, lines: &str) {
        let gap: &str = if self.text.is_empty() { "" } else { "\n" };
        self.text += &format!("{gap}{lines}\n");
    }

    /// Results, each with the trace lines of the events that it caused.
    pub fn results(
        &mut self,
        results: impl IntoIterator<Item = (String, Vec<Event>)>,
    ) -> Result<()> {
        self.text.push('\n');
        for (result, events) in results {
            let (mut left, mut trace) = (result.as_str(), Vec::new());
            events.iter().try_for_each(|event| Text::new(&mut trace).record(event))?;
            let trace = String::from_utf8(trace)?;
            for line in trace.lines() {
                self.text += &format!("    {left:<CALL_WIDTH$}{}\n", self.paint(TRACE, line));
                left = "";
            }
            if trace.is_empty() {
                self.text += &format!("    {left:<CALL_WIDTH$}hit\n");
            }
        }
        Ok(())
    }

    /// Code, with carets under each byte that differs from `before`.
    pub fn listing(&mut self, listing: &Listing, before: &Listing) {
        self.text.push('\n');
        for (line, old) in listing.lines().iter().zip(before.lines()) {
            self.instruction(line, old);
        }
    }

    fn instruction(&mut self, line: &Line, old: &Line) {
        let field = line.patchable().unwrap_or(usize::MAX..usize::MAX);
        let (mut bytes, mut carets) = (String::new(), String::new());
        for (at, byte) in line.bytes().iter().enumerate() {
            let open: &str = if at == field.start { " [" } else { " " };
            let close: &str = if at + 1 == field.end { "]" } else { "" };
            let changed: bool = old.bytes().get(at) != Some(byte);
            let (style, mark) = if changed { (CHANGED, "^^") } else { (Style::new(), "  ") };
            bytes += &format!("{open}{}{close}", self.paint(style, &format!("{byte:02x}")));
            carets += &(" ".repeat(open.len()) + mark + &" ".repeat(close.len()));
        }
        // The carets are as wide as the bytes look, whatever escape codes those hold.
        let padding: usize = BYTES_WIDTH.saturating_sub(carets.len());
        self.text +=
            &format!("    {:02x} {bytes}{:padding$}  {}\n", line.offset(), "", line.text());
        if carets.contains('^') {
            self.text += &format!("       {}\n", self.paint(CHANGED, carets.trim_end()));
        }
    }

    fn paint(&self, style: Style, text: &str) -> String {
        if self.colour { format!("{style}{text}{style:#}") } else { text.to_owned() }
    }
}

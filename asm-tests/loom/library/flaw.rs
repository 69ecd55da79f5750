//! Breaking one function of the library as it runs, to show that a model would notice.

use std::ops::Range;
use std::panic::Location;
use std::sync::OnceLock;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flaw {
    RelaxedLoads,
    RelaxedStores,
    NoFence,
    /// Where a thread's slot is read, this ends each grace period a tick early.
    LoadsOneTooHigh,
}

struct Planted {
    flaw: Flaw,
    file: String,
    lines: Range<usize>,
}

static PLANTED: OnceLock<Planted> = OnceLock::new();

impl Flaw {
    /// Gives this flaw to `function` in `src/{module}.rs`, for the rest of the process.
    pub fn plant(self, module: &str, function: &str) {
        let file = format!("src/{module}.rs");
        let path = format!("{}/../../{file}", env!("CARGO_MANIFEST_DIR"));
        let source = std::fs::read_to_string(path).unwrap();
        let lines =
            lines_of(function, &source).unwrap_or_else(|| panic!("no `{function}` in {file}"));
        assert!(PLANTED.set(Planted { flaw: self, file, lines }).is_ok(), "a second flaw");
    }

    #[track_caller]
    pub(crate) fn is_at_caller(self) -> bool {
        let caller = Location::caller();
        PLANTED.get().is_some_and(|Planted { flaw, file, lines }| {
            *flaw == self
                && lines.contains(&(caller.line() as usize))
                && caller.file().ends_with(file)
        })
    }
}

/// From the function's name to the next brace that is indented as far. The first line is 1.
fn lines_of(function: &str, source: &str) -> Option<Range<usize>> {
    let heads = ['(', '<'].map(|next| format!("fn {function}{next}"));
    let mut lines = source.lines().zip(1..);
    let (head, first) = lines.find(|(line, _)| heads.iter().any(|head| line.contains(head)))?;
    let end = format!("{}}}", &head[..head.len() - head.trim_start().len()]);
    Some(first..lines.find(|(line, _)| *line == end)?.1)
}

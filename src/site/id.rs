//! The names and states of sites.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::case::{Name, named};
use crate::slab::{FunctionIndex, Number};

/// Identifies a site. It carries a generation, so it never names a later site, or another cache's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[repr(transparent)]
pub struct SiteId(u64);

impl SiteId {
    /// No site has this position.
    pub(crate) const NONE: Self = Self(u64::MAX);

    pub(crate) const fn new(position: usize, generation: u32) -> Self {
        Self((generation as u64) << 32 | position as u64)
    }

    pub(crate) const fn generation(self) -> u32 {
        (self.0 >> 32) as u32
    }

    /// A generation that no cache of this process has had.
    pub(crate) fn new_generation() -> u32 {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        NEXT.fetch_add(1, Ordering::Relaxed)
    }

    /// What its cases are filed under in a private table: its position plus one, so never 0.
    pub(crate) const fn table_key(self) -> u32 {
        self.0 as u32 + 1
    }

    /// The id as one word: what logs print, and what a VM's own slow path receives.
    pub const fn to_bits(self) -> u64 {
        self.0
    }

    /// The inverse of [`to_bits`](Self::to_bits). A word that names no site is refused on use.
    pub const fn from_bits(bits: u64) -> Self {
        Self(bits)
    }
}

impl Number for SiteId {
    fn at(position: usize) -> Self {
        Self::new(position, 0)
    }

    fn position(self) -> usize {
        self.0 as u32 as usize
    }
}

impl fmt::Display for SiteId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Where a site's hits run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Embedding {
    Code(Location),
    /// In the [`InlineCell`](crate::InlineCell) at this address.
    Cell(usize),
}

/// A site in machine code: its function, and which of that function's sites it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Location {
    pub(crate) function: FunctionIndex,
    pub(crate) index: u32,
}

named! {
    /// How much a site has learnt.
    pub enum State {
        /// It has not run since it was made or cleared.
        Uninitialized = "uninitialized",
        /// It has run, and holds no case yet.
        Premonomorphic = "premonomorphic",
        /// It holds one case.
        Monomorphic = "monomorphic",
        /// It holds several cases.
        Polymorphic = "polymorphic",
        /// It saw too many maps, and probes a table.
        Megamorphic = "megamorphic",
        /// It is [disabled](crate::Cache::disable), and learns nothing.
        Generic = "generic",
    }
}

/// A place in the user's program. Lines and columns count from 1; the default, 0, is unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Position {
    /// The line.
    pub line: u32,
    /// The column.
    pub column: u32,
}

impl Position {
    /// The position at `line` and `column`.
    pub const fn new(line: u32, column: u32) -> Self {
        Self { line, column }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.line, self.column)
    }
}

/// A function of the user's program, as logs and profilers name it. Cloning it is cheap.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Source {
    pub(crate) function: Arc<str>,
    pub(crate) file: Option<Arc<str>>,
    pub(crate) position: Position,
}

impl Source {
    /// The function called `name`.
    pub fn new(name: impl Into<Arc<str>>) -> Self {
        Self { function: name.into(), file: None, position: Position::default() }
    }

    /// It starts at `position` in `file`.
    #[must_use]
    pub fn at(mut self, file: impl Into<Arc<str>>, position: Position) -> Self {
        self.file = Some(file.into());
        self.position = position;
        self
    }
}

impl From<&str> for Source {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}

impl From<&Source> for Source {
    fn from(source: &Source) -> Self {
        source.clone()
    }
}

/// What an [`InlineCell`](crate::InlineCell) stands for, which a cache asks at its first two runs. A
/// [`Name`] alone will do.
#[derive(Clone, Debug)]
pub struct CellSite {
    pub(crate) name: Name,
    /// A debug build makes a `CellSite` at every run, and `None` spares it an `Arc`'s atomic writes.
    pub(crate) source: Option<Source>,
    pub(crate) position: Position,
}

impl CellSite {
    /// An access to `name`, at `position` in the function `source`. A keyed cell ignores `name`.
    pub fn new(name: Name, source: impl Into<Source>, position: Position) -> Self {
        Self { name, source: Some(source.into()), position }
    }
}

impl From<Name> for CellSite {
    fn from(name: Name) -> Self {
        Self { name, source: None, position: Position::default() }
    }
}

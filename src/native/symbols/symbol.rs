//! The names of a block of code.

use std::ops::Range;

/// A named piece of a block of code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Symbol {
    /// Its offsets in the block.
    pub range: Range<usize>,
    /// How far into it a function is entered.
    pub entry: usize,
    /// One printable line.
    pub name: String,
}

impl Symbol {
    /// `name` is any text.
    pub(crate) fn new(range: Range<usize>, name: &str) -> Self {
        let name = if name.is_empty() { "(anonymous)" } else { name };
        Self { range, entry: 0, name: name.escape_debug().collect() }
    }

    /// Those of `sites`, which are in order, that are in it.
    pub(super) fn own<'a>(&self, sites: &'a [Self]) -> &'a [Self] {
        let before = |offset: usize| sites.partition_point(|site| site.range.start < offset);
        &sites[before(self.range.start)..before(self.range.end)]
    }

    /// For a tool whose names cannot nest: each of its [own](Self::own) `sites`, and the stretches
    /// between them, which are named by their offsets.
    pub(super) fn split(&self, sites: &[Self], name: impl Fn(usize) -> String) -> Vec<Self> {
        let stretch = |range: Range<usize>| {
            (!range.is_empty()).then(|| Self { name: name(range.start), range, entry: 0 })
        };
        let (mut pieces, mut end) = (Vec::new(), self.range.start);
        for site in self.own(sites) {
            pieces.extend(stretch(end..site.range.start));
            pieces.push(site.clone());
            end = site.range.end;
        }
        pieces.extend(stretch(end..self.range.end));
        pieces
    }
}

//! The name of a piece of code.

/// A named piece of a block of code. The pieces of a block do not overlap.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Symbol {
    pub offset: usize,
    pub len: usize,
    /// Any text. The registry escapes it.
    pub name: String,
}

impl Symbol {
    /// The part that lies in a block of `size` bytes, under a name that is one printable line.
    pub(super) fn tidied(&self, size: usize) -> Option<Self> {
        let len = self.len.min(size.saturating_sub(self.offset));
        let name = if self.name.is_empty() { "(anonymous)" } else { &self.name };
        (len != 0).then(|| Self { offset: self.offset, len, name: name.escape_debug().collect() })
    }
}

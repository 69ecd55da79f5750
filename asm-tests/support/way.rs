//! What a site is made of.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Way {
    Code,
    Cell,
    InlineCell,
}

impl Way {
    /// Each that this target has.
    pub const ALL: &[Self] = if cfg!(native) {
        &[Self::Code, Self::Cell, Self::InlineCell]
    } else {
        &[Self::Cell, Self::InlineCell]
    };
}

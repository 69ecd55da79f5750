//! What a site is made of.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Way {
    Code,
    /// An `InlineCell`.
    Cell,
}

impl Way {
    /// Each that this target has.
    pub const ALL: &[Self] = if cfg!(native) { &[Self::Code, Self::Cell] } else { &[Self::Cell] };
}

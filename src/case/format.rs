//! How a slot holds a value: in 64 bits or in 32, and with or without holes.

/// The size of an unsigned integer in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Width {
    /// Four bytes.
    Bits32,
    /// Eight bytes.
    Bits64,
}

impl Width {
    #[inline(always)]
    pub(crate) const fn bytes(self) -> u8 {
        if matches!(self, Self::Bits32) { 4 } else { 8 }
    }
}

/// How 32 bits in memory stand for a word: they are unsigned, and the word is `(bits << shift) + addend`.
/// A store of any other word is left to [`Host::perform`](crate::Host::perform).
///
/// ```
/// use icpatch::Narrow;
///
/// let small_integer = Narrow::new(1, 1);
/// let nan_boxed_integer = Narrow::new(0, 0xfffe << 48);
/// let pointer_into_heap = Narrow::new(3, 0x10_0000_0000);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Narrow {
    pub(crate) shift: u8,
    pub(crate) addend: u64,
}

impl Narrow {
    /// `shift` is at most 32.
    pub const fn new(shift: u8, addend: u64) -> Self {
        Self { shift, addend }
    }

    #[inline(always)]
    pub(crate) const fn decode(self, bits: u64) -> u64 {
        (bits << self.shift).wrapping_add(self.addend)
    }

    /// The rotation takes any bits that a shift would lose to the upper half.
    #[inline(always)]
    pub(crate) fn encode(self, word: u64) -> Option<u64> {
        Some(word.wrapping_sub(self.addend).rotate_right(self.shift.into()))
            .filter(|it| it >> 32 == 0)
    }
}

/// The bits that mark an empty slot, and what a load of it gives. `None` sends it to the VM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Hole {
    pub(crate) word: u64,
    pub(crate) reads_as: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Format {
    pub(crate) hole: Option<Hole>,
    pub(crate) narrow: Option<Narrow>,
}

impl Format {
    pub(crate) const PLAIN: Self = Self { hole: None, narrow: None };

    #[inline(always)]
    pub(crate) const fn width(&self) -> Width {
        if self.narrow.is_some() { Width::Bits32 } else { Width::Bits64 }
    }

    #[inline(always)]
    pub(crate) const fn decode(&self, bits: u64) -> u64 {
        if let Some(narrow) = self.narrow { narrow.decode(bits) } else { bits }
    }

    pub(super) fn check(self) -> Result<(), &'static str> {
        match (self.narrow, self.hole) {
            (Some(Narrow { shift: 33.., .. }), _) => Err("a narrow slot's shift is at most 32"),
            (Some(_), Some(hole)) if hole.word >> 32 != 0 => {
                Err("a narrow slot's hole has 32 bits")
            }
            _ => Ok(()),
        }
    }
}

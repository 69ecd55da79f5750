//! Call-frame information, and its registration with the process's unwinder.
//!
//! One rule describes every address of a range, so a chunk of code is registered before it is
//! filled, and again only if it passes to frames of another shape. That matters: up to GCC 12, the
//! unwinder keeps registrations in a list that it searches on every frame and on every removal.

use std::collections::BTreeMap;
use std::ops::Range;

use gimli::write::{
    Address, CallFrameInstruction as Rule, CommonInformationEntry, EhFrame, EndianVec,
    FrameDescriptionEntry, FrameTable,
};
use gimli::{Encoding, Format, LittleEndian, X86_64};

use super::Error;
use crate::native::asm::Frame;

unsafe extern "C" {
    fn __register_frame(fde: *const u8);
    fn __deregister_frame(fde: *const u8);
    fn _Unwind_Find_FDE(address: usize, bases: *mut [usize; 3]) -> *const u8;
}

/// An `.eh_frame` section for `range`: a CIE, an FDE and a terminator. `None` for unknown frames.
pub(super) fn eh_frame(range: &Range<usize>, frame: Frame) -> Result<Option<Vec<u8>>, Error> {
    let rules: &[Rule] = match frame {
        Frame::Unknown => return Ok(None),
        Frame::Leaf => &[Rule::Cfa(X86_64::RSP, 8)],
        Frame::Pointer => &[Rule::Cfa(X86_64::RBP, 16), Rule::Offset(X86_64::RBP, -16)],
    };
    let encoding = Encoding { address_size: 8, format: Format::Dwarf32, version: 1 };
    let mut cie = CommonInformationEntry::new(encoding, 1, -8, X86_64::RA);
    for rule in rules.iter().cloned().chain([Rule::Offset(X86_64::RA, -8)]) {
        cie.add_instruction(rule);
    }
    let length = u32::try_from(range.len()).map_err(Error::encoding)?;
    let mut table = FrameTable::default();
    let cie = table.add_cie(cie);
    table.add_fde(cie, FrameDescriptionEntry::new(Address::Constant(range.start as u64), length));

    let mut section = EhFrame(EndianVec::new(LittleEndian));
    table.write_eh_frame(&mut section).map_err(Error::encoding)?;
    let mut bytes = section.0.into_vec();
    bytes.extend([0; 4]);
    Ok(Some(bytes))
}

/// The ranges that one cache has registered, by their start.
pub(super) struct Unwinder(BTreeMap<usize, (Frame, Vec<Registration>)>);

impl Unwinder {
    pub(super) fn open() -> Result<Self, Error> {
        Ok(Self(BTreeMap::new()))
    }

    pub(super) fn cover(&mut self, range: &Range<usize>, frame: Frame) -> Result<(), Error> {
        if self.0.get(&range.start).is_some_and(|&(old, _)| old == frame) {
            return Ok(());
        }
        // The old rule goes first: registrations must not overlap, and none is better than a wrong
        // one.
        self.0.remove(&range.start);
        self.0.insert(range.start, (frame, register(range.clone(), frame)?));
        Ok(())
    }
}

/// Registers `range` whole, or in parts if the unwinder would lose some of it.
///
/// libgcc 14.2 keeps ranges in a tree whose dividing keys outlive the ranges that they came from.
/// It cannot find the part of a new range that lies beyond such a key (GCC's PR 119151).
fn register(range: Range<usize>, frame: Frame) -> Result<Vec<Registration>, Error> {
    let Some(section) = eh_frame(&range, frame)? else { return Ok(Vec::new()) };
    let whole = Registration::new(&section);
    if range.len() == 1 || is_found(range.end - 1) || !is_found(range.start) {
        return Ok(vec![whole]);
    }
    drop(whole);
    let middle = range.start.midpoint(range.end);
    let mut parts = register(range.start..middle, frame)?;
    parts.extend(register(middle..range.end, frame)?);
    Ok(parts)
}

fn is_found(address: usize) -> bool {
    // SAFETY: the unwinder only compares the address, and writes three pointers to `bases`.
    !unsafe { _Unwind_Find_FDE(address, &mut [0; 3]) }.is_null()
}

impl Drop for Unwinder {
    /// Highest first, which is the order of the unwinder's list.
    fn drop(&mut self) {
        while self.0.pop_last().is_some() {}
    }
}

/// A section that the unwinder reads in place, as aligned words.
struct Registration(Vec<u32>);

impl Registration {
    fn new(section: &[u8]) -> Self {
        let this = Self(section.as_chunks().0.iter().copied().map(u32::from_ne_bytes).collect());
        // SAFETY: the section is well formed, and neither moves nor changes until `drop`.
        unsafe { __register_frame(this.fde()) };
        this
    }

    /// libgcc takes a list of entries up to a terminator, and LLVM's libunwind takes one FDE. The
    /// address of the only FDE is both.
    fn fde(&self) -> *const u8 {
        let cie_words = 1 + self.0[0] as usize / 4;
        self.0.as_ptr().wrapping_add(cie_words).cast()
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: `new` registered this address, and nothing has deregistered it.
        unsafe { __deregister_frame(self.fde()) };
    }
}

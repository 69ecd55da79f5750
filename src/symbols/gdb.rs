//! What one cache has told gdb: an image for each block.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::gdb_list::{List, Listed};
use super::{Error, Symbol, elf, unwind};
use crate::model::Frame;

pub(super) struct Gdb {
    list: &'static List,
    blocks: FxHashMap<usize, Listed>,
    /// The end and the frame of each covered range, by its start.
    frames: BTreeMap<usize, (usize, Frame)>,
}

impl Gdb {
    pub(super) fn open() -> Result<Self, Error> {
        let nothing = elf::image(&(0..0), &[], None).map_err(Error::encoding)?;
        Ok(Self {
            list: List::join(nothing),
            blocks: FxHashMap::default(),
            frames: BTreeMap::new(),
        })
    }

    /// gdb ignores the unwinder's registrations, so each image repeats its block's rule.
    pub(super) fn cover(&mut self, range: &Range<usize>, frame: Frame) {
        self.frames.insert(range.start, (range.end, frame));
    }

    pub(super) fn add(&mut self, block: &Range<usize>, symbols: &[Symbol]) -> Result<(), Error> {
        let frame = match self.frames.range(..=block.start).next_back() {
            Some((_, &(end, frame))) if block.start < end => frame,
            _ => Frame::Unknown,
        };
        let eh_frame = unwind::eh_frame(block, frame)?;
        let image = elf::image(block, symbols, eh_frame.as_deref()).map_err(Error::encoding)?;
        // gdb discards a section that overlaps another, so an old block here must go first.
        self.remove(block.start);
        self.blocks.insert(block.start, self.list.insert(image));
        Ok(())
    }

    pub(super) fn remove(&mut self, address: usize) {
        self.blocks.remove(&address);
    }
}

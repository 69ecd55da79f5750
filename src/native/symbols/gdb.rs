//! What one cache has told gdb: an image for each block.

#![forbid(unsafe_code)]

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::gdb_list::{self, List, Listed};
use super::{Error, Symbol, dwarf, elf, unwind};
use crate::native::asm::Frame;

pub(super) struct Gdb {
    list: &'static List,
    blocks: FxHashMap<usize, Listed>,
}

impl Gdb {
    pub(super) fn open() -> Result<Self, Error> {
        let nothing = elf::image(&(0..0), &[], &[]).map_err(Error::encoding)?;
        Ok(Self { list: List::join(nothing), blocks: FxHashMap::default() })
    }

    pub(super) fn is_listening() -> bool {
        gdb_list::has_breakpoint()
    }

    /// gdb ignores the unwinder's registrations, so each image repeats the rule for its block's `frame`.
    pub(super) fn add(
        &mut self,
        block: Range<usize>,
        frame: Frame,
        functions: &[Symbol],
        sites: &[Symbol],
    ) -> Result<(), Error> {
        // gdb breaks where a function starts, so what comes before its entry has to be another.
        let cut = |it: &Symbol| {
            let entry: usize = it.range.start + it.entry;
            let name = format!("way into {}", it.name);
            let before = Symbol { range: it.range.start..entry, name, entry: 0 };
            [before, Symbol { range: entry..it.range.end, ..it.clone() }]
        };
        let parts = functions.iter().flat_map(cut).filter(|it| !it.range.is_empty());
        let functions: &[Symbol] = &Vec::from_iter(parts);
        let mut data = dwarf::sections(&block, functions, sites).map_err(Error::encoding)?.to_vec();
        data.extend(unwind::eh_frame(&block, frame)?.map(|bytes| (".eh_frame", bytes)));
        // A second symbol of the function's name would be a second place for its breakpoints.
        let split = |function: &Symbol| {
            function.split(sites, |offset| match offset - function.range.start {
                0 => function.name.clone(),
                offset => format!("{}+{offset}", function.name),
            })
        };
        let symbols: Vec<Symbol> = functions.iter().flat_map(split).collect();
        let image = elf::image(&block, &symbols, &data).map_err(Error::encoding)?;
        // gdb discards a section that overlaps another, so an old block here must go first.
        self.remove(block.start);
        self.blocks.insert(block.start, self.list.insert(image));
        Ok(())
    }

    pub(super) fn remove(&mut self, address: usize) {
        self.blocks.remove(&address);
    }
}

//! A path that is ready to run: as native code, or over cells where there can be none.

use std::sync::Arc;

use anyhow::Result;
use icpatch::heap::{Heap, Value};
use icpatch::trace::{Probe, TypeProfile};
use icpatch::{Cache, CellSite, CellTable, InlineCell, Mode, Name, Position, SiteId, Source};

use super::path::Step;

/// What logs call the text of the path.
pub const FILE: &str = "PATH";

/// A step of a path, tied to a heap and a profile.
pub enum Op {
    Load(Name, Position),
    Each,
    /// Counts the type of the current value.
    Probe(Arc<Probe>),
}

pub struct Program<'c, 'h, M: Mode> {
    cache: &'c Cache<&'h Heap, M>,
    /// Native code holds the addresses of these probes.
    ops: Vec<Op>,
    source: Source,
    engine: Engine<'h, M>,
}

enum Engine<'h, M: Mode> {
    #[cfg(native)]
    Native(icpatch::Function),
    /// A cell for each `Op::Load`, in order.
    Cells(CellTable<&'h Heap, M>),
}

impl<'c, 'h, M: Mode> Program<'c, 'h, M> {
    /// With a `profile`, each name gets a probe that sees its receivers.
    pub fn new(
        cache: &'c Cache<&'h Heap, M>,
        steps: &[Step],
        profile: Option<&TypeProfile>,
    ) -> Result<Self> {
        let mut ops: Vec<Op> = Vec::new();
        for step in steps {
            match *step {
                Step::Each => ops.push(Op::Each),
                Step::Property(ref key, position) => {
                    let label = || format!("receiver of .{}", String::from_utf8_lossy(key));
                    ops.extend(profile.map(|profile| Op::Probe(profile.probe(label(), position))));
                    ops.push(Op::Load(cache.host().intern(key), position));
                }
            }
        }
        let source: Source = Source::new("path").at(FILE, Position::new(1, 1));
        let engine: Engine<M> = match cache.strategy() {
            #[cfg(native)]
            strategy if strategy != icpatch::Strategy::Data => {
                Engine::Native(super::native::compile(cache, &ops, &source)?)
            }
            _ => {
                let loads: usize = ops.iter().filter(|op| matches!(op, Op::Load(..))).count();
                Engine::Cells(cache.cell_table(loads))
            }
        };
        Ok(Self { cache, ops, source, engine })
    }

    /// The site of each name, in order. A cell that has not run has none.
    pub fn sites(&self) -> Vec<SiteId> {
        match &self.engine {
            #[cfg(native)]
            Engine::Native(function) => function.sites().to_vec(),
            Engine::Cells(cells) => {
                cells.iter().filter_map(|cell| self.cache.site_of(cell)).collect()
            }
        }
    }

    /// Adds the results for `record` to `results`.
    ///
    /// # Safety
    /// `record` is a value of the cache's heap. In shared mode, this thread is registered.
    pub unsafe fn run(&self, record: Value<'h>, results: &mut Vec<Value<'h>>) {
        // SAFETY: the caller's promise. The function is an `Entry`, and its cache is borrowed.
        unsafe {
            match &self.engine {
                #[cfg(native)]
                Engine::Native(function) => {
                    function.as_fn::<super::native::Entry>()(record, results)
                }
                Engine::Cells(cells) => self.interpret(cells, record, results),
            }
        }
    }

    /// # Safety
    /// As [`Self::run`].
    unsafe fn interpret(
        &self,
        cells: &[InlineCell],
        record: Value<'h>,
        results: &mut Vec<Value<'h>>,
    ) {
        // For each open loop: the values still to come, and the ops and cells that they go through.
        let mut loops = Vec::new();
        let (mut value, mut ops, mut cells) = (record, self.ops.iter(), cells);
        loop {
            match ops.next() {
                Some(Op::Probe(probe)) => {
                    probe.record(&value.type_name());
                    continue;
                }
                Some(&Op::Load(name, position)) => {
                    let site = || CellSite::new(name, &self.source, position);
                    let at = self.cache.at(&cells[0], site);
                    // SAFETY: the cell is in this cache's table, and runs only for this op. `value`
                    // is of the cache's heap, and so is whatever one of its fields holds.
                    value = unsafe { Value::from_bits(at.load(value.to_bits()).value()) };
                    cells = &cells[1..];
                    continue;
                }
                Some(Op::Each) => loops.push((value.values(), ops, cells)),
                None => results.push(value),
            }
            (value, ops, cells) = loop {
                let Some((values, ops, cells)) = loops.last_mut() else { return };
                match values.next() {
                    Some(next) => break (next, ops.clone(), *cells),
                    None => _ = loops.pop(),
                }
            };
        }
    }
}

//! A path that is ready to run: as native code, or over data cells where there can be none.

use std::sync::Arc;

use anyhow::Result;
use icpatch::heap::{Heap, Value};
use icpatch::trace::{Probe, TypeProfile};
use icpatch::{Cache, DataCell, Kind, Mode, Name, Position, SiteId, Source};

use super::path::Step;
use super::types;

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
    engine: Engine<'c>,
}

enum Engine<'c> {
    #[cfg(native)]
    Native(icpatch::Function),
    /// A cell for each `Op::Load`, in order.
    Cells(Vec<&'c DataCell>),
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
        let engine: Engine = match cache.strategy() {
            #[cfg(native)]
            strategy if strategy != icpatch::Strategy::Data => {
                Engine::Native(super::native::compile(cache, &ops, &source)?)
            }
            _ => {
                let cells = ops.iter().filter_map(|op| match *op {
                    Op::Load(name, position) => {
                        Some(cache.cell(Kind::Load, name, &source, position))
                    }
                    Op::Each | Op::Probe(_) => None,
                });
                Engine::Cells(cells.collect::<Result<_, _>>()?)
            }
        };
        Ok(Self { cache, ops, engine })
    }

    /// The site of each name, in order.
    pub fn sites(&self) -> Vec<SiteId> {
        match &self.engine {
            #[cfg(native)]
            Engine::Native(function) => function.sites().to_vec(),
            Engine::Cells(cells) => cells.iter().map(|cell| cell.site()).collect(),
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
        cells: &[&DataCell],
        record: Value<'h>,
        results: &mut Vec<Value<'h>>,
    ) {
        // For each open loop: the values still to come, and the ops and cells that they go through.
        let mut loops = Vec::new();
        let (mut value, mut ops, mut cells) = (record, self.ops.iter(), cells);
        loop {
            match ops.next() {
                Some(Op::Probe(probe)) => {
                    probe.record(&types::name(value));
                    continue;
                }
                Some(Op::Load(..)) => {
                    // SAFETY: the caller's promise; and a field of the heap holds one of its
                    // values.
                    value = unsafe { Value::from_bits(self.cache.load(cells[0], value.to_bits())) };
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

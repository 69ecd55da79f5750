//! One site at its address: what its bytes should be, and the stores that make them so.

use std::ops::Range;

use smallvec::SmallVec;

use super::contents::{Contents, Inline, Stub};
use super::installed::Installed;
use super::stencil::Stencil;
use crate::case::{Reason, Record};
use crate::native::emit::{Body, Entry, Exit, Exits, GATE, HitPath, Link, Operand, Sort};
use crate::native::patch::Write;
use crate::slab::{Slab, StubIndex};

pub(super) struct PlacedSite<'a> {
    pub(super) function: &'a Installed,
    pub(super) stencil: &'a Stencil,
    pub(super) path: &'a HitPath,
    pub(super) stubs: &'a Slab<StubIndex, Stub>,
    pub(super) contents: &'a Contents,
    pub(super) start: usize,
    pub(super) exit: Exit,
    pub(super) entry: &'a Entry,
    pub(super) entry_address: usize,
}

type Writes = SmallVec<[Write<'static>; 4]>;

/// The stores of one batch, in the two steps of rule 1.
#[derive(Default)]
pub(super) struct Stores {
    /// To bytes that no thread can use yet.
    pub(super) hidden: Writes,
    /// Each of these takes effect at once, and is complete in itself (rules 2, 4 and 6).
    pub(super) live: Writes,
}

impl<'a> PlacedSite<'a> {
    pub(super) fn body(&self, inline: &Inline) -> &'a Body {
        &self.path.bodies[inline.body]
    }

    pub(super) fn is_routed(&self, inline: &Inline) -> bool {
        matches!(self.body(inline).sort, Sort::Routed { .. })
    }

    /// Whether nothing hits in the site's own bytes.
    pub(super) fn is_empty(&self, inline: &Inline) -> bool {
        !inline.has_case && !self.is_routed(inline)
    }

    /// The first body that can hold `record`.
    pub(super) fn body_for(&self, record: &Record) -> Option<usize> {
        self.path.bodies.iter().position(|body| body.fits(&self.path.layout, record, self.start))
    }

    /// The site's body as it is in memory.
    pub(super) fn bytes(&self) -> &'a [u8] {
        let memory = &self.function.memory;
        &memory.bytes()[self.start - memory.range.start..][..self.path.room]
    }

    fn miss(&self) -> usize {
        self.entry.miss(self.entry_address, self.stencil.thunk)
    }

    fn direct_call(&self) -> Option<usize> {
        self.entry.direct_call.map(|call| self.entry_address + call)
    }

    fn stub_address(&self, contents: &Contents) -> Option<usize> {
        contents.stub.map(|stub| self.stubs[stub].block.range().start)
    }

    /// Where a stub of this site goes. `heap` is the range that the stub will be in.
    pub(super) fn exits(&self, heap: Range<usize>, counter: Option<usize>) -> Exits {
        let call = self.entry.call.map(|call| self.entry_address + call);
        let (stored, miss) = (Some(self.start + self.path.room), Some(self.miss()));
        let (direct_call, heap) = (self.direct_call(), [heap.start, heap.end]);
        Exits { stored, miss, call, direct_call, heap, counter }
    }

    /// What the site's body is with these contents. Bytes that do not count are as they are in memory:
    /// those behind a closed gate, and an empty body's operands.
    fn image(&self, contents: &Contents) -> SmallVec<[u8; 64]> {
        let (inline, body, live) = (&contents.inline, self.body(&contents.inline), self.bytes());
        let direct = self.stub_address(contents).filter(|_| self.entry.patched_hop.is_none());
        let dispatch = direct.unwrap_or(self.entry_address + self.entry.hop);
        let mut image = body.image(&inline.operands, self.start);
        body.links.fill(&mut image, self.start, |link| match link {
            Link::Dispatch => dispatch,
            Link::DirectCall => self.direct_call().unwrap_or(0),
            // A body's other links are all to its miss.
            _ => self.miss(),
        });
        if inline.body == HitPath::CLOSED {
            image[GATE..].copy_from_slice(&live[GATE..]);
        } else if self.is_empty(inline) && inline.body == self.contents.inline.body {
            for (span, _) in body.fields.iter().filter(|(_, operand)| *operand != Operand::Map) {
                image[span.bytes()].copy_from_slice(&live[span.bytes()]);
            }
        }
        image
    }

    /// Checks that the site's bytes are those that we last wrote.
    pub(super) fn check_bytes(&self) -> Result<(), Reason> {
        let is_intact = self.contents.is_in_doubt || *self.image(self.contents) == *self.bytes();
        if is_intact { Ok(()) } else { Err(Reason::UnexpectedBytes) }
    }

    /// Adds the stores that give the site its `new` contents. They touch only what has to change, so a
    /// stale case goes whatever else has happened to the bytes around it, such as a debugger's `int3`.
    pub(super) fn add_stores(&self, new: &Contents, stores: &mut Stores) {
        let (old, body, image) = (self.contents, self.body(&new.inline), self.image(new));
        let write = |range: Range<usize>, stores: &mut Writes| {
            if image[range.clone()] != self.bytes()[range.clone()] || old.is_in_doubt {
                add_words(self.start + range.start, &image[range], stores);
            }
        };
        let is_closed = new.inline.body == HitPath::CLOSED;
        if new.inline.body != old.inline.body || is_closed || old.is_in_doubt {
            if !is_closed {
                write(GATE..image.len(), &mut stores.hidden);
            }
            // For other threads the gate is one aligned word, whose other bytes stay as they are.
            write(0..if self.path.is_shared { 8 } else { GATE }, &mut stores.live);
        } else {
            for (span, operand) in &body.fields {
                let is_hidden = self.is_empty(&old.inline) && *operand != Operand::Map;
                write(span.bytes(), if is_hidden { &mut stores.hidden } else { &mut stores.live });
            }
            // The guard's `jne`: this store is what leads threads to a new stub.
            body.links.to(Link::Dispatch).for_each(|span| write(span.bytes(), &mut stores.live));
        }
        let has_new_stub = new.stub != old.stub || old.is_in_doubt;
        if let Some(span) = self.entry.patched_hop.as_ref().filter(|_| has_new_stub) {
            let bits = span.wrap(self.entry_address, self.stub_address(new).unwrap_or(self.miss()));
            let address = self.entry_address + span.offset;
            stores.live.push(Write::Field { address, bits, width: span.width() });
        }
    }
}

/// Adds the fewest stores of 8, 4 and 1 bytes that write `bytes` at `address`.
fn add_words(mut address: usize, mut bytes: &[u8], stores: &mut Writes) {
    while let Some(width) = [8, 4, 1].into_iter().find(|&width| width <= bytes.len()) {
        let bits = bytes[..width].iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
        stores.push(Write::Field { address, bits, width });
        (address, bytes) = (address + width, &bytes[width..]);
    }
}

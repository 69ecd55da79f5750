//! All that the sites of one form are made from, encoded once.

use super::body::Bodies;
use super::{Body, Entry, Exit, Form, Handler, Reach};
use crate::case::Layout;
use crate::native::asm;

#[derive(Debug)]
pub(crate) struct HitPath {
    pub(crate) layout: Layout,
    pub(crate) form: Form,
    pub(crate) is_shared: bool,
    pub(crate) bodies: Vec<Body>,
    /// The body of a site that has no case. It is the closed one, unless the form has a *usual* body.
    /// That stays open, with the map that no object has, so such a site's opcodes need not change.
    pub(crate) empty_body: usize,
    /// What sites are copies of: the empty body, and then the write barrier.
    pub(crate) bytes: Vec<u8>,
    pub(crate) alignment: usize,
    /// The length of every body, and so where the write barrier starts.
    pub(crate) room: usize,
    entries: [[Entry; 3]; 2],
}

impl HitPath {
    pub(crate) const CLOSED: usize = 0;

    pub(crate) fn new(form: Form, handler: Handler) -> Result<Self, asm::Error> {
        let Handler { layout, is_shared, may_add, .. } = handler;
        let bodies = Bodies { layout: &layout, form: &form, is_shared, may_add }.encode()?;
        let has_usual = form.has_usual_body() && layout.inline_op(form.kind).is_some();
        let empty_body = Self::CLOSED + usize::from(has_usual);
        Ok(Self {
            bytes: [&bodies[empty_body].bytes, form.barrier_code()].concat(),
            alignment: if is_shared { 8 } else { 1 },
            room: bodies[empty_body].bytes.len(),
            entries: Entry::all(&form)?,
            layout,
            form,
            is_shared,
            bodies,
            empty_body,
        })
    }

    pub(crate) fn entry(&self, reach: Reach, exit: Exit) -> &Entry {
        &self.entries[reach as usize][exit as usize]
    }
}

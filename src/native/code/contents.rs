//! What one site's code holds at this moment.

use crate::case::Record;
use crate::native::emit::HitPath;
use crate::native::patch::Block;
use crate::site::Location;
use crate::slab::StubIndex;
use crate::table::Probe;

/// What is in the site's own bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Inline {
    /// Which of the stencil's bodies.
    pub(super) body: usize,
    /// What the body's fields hold. An empty usual body keeps the other operands of its last case.
    pub(super) operands: Record,
    /// Those are a case's. If not, the body is empty or routed.
    pub(super) has_case: bool,
}

impl Inline {
    pub(super) const CLOSED: Self =
        Self { body: HitPath::CLOSED, operands: Record::NONE, has_case: false };

    pub(super) fn holds(&self, record: &Record) -> bool {
        self.has_case && self.operands == *record
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Contents {
    pub(super) inline: Inline,
    /// What the site dispatches to, for the cases that are not inline.
    pub(super) stub: Option<StubIndex>,
    /// It is past the limit on stubs, and not routed: no routine suits it, or it has to wait.
    pub(super) is_over_limit: bool,
    /// A site that has had a stub is likely to need another, which costs far more than a patch.
    pub(super) has_had_stub: bool,
    /// A write was refused, so the bytes may hold more than is recorded here.
    pub(super) is_in_doubt: bool,
}

impl Contents {
    /// What a site starts with.
    pub(super) fn fresh(path: &HitPath) -> Self {
        let operands = Record { map: path.layout.map.none, ..Record::NONE };
        let inline = Inline { body: path.empty_body, operands, has_case: false };
        Self { inline, stub: None, is_over_limit: false, has_had_stub: false, is_in_doubt: false }
    }
}

pub(super) struct Stub {
    pub(super) block: Block,
    pub(super) records: Vec<Record>,
    pub(super) probe: Option<Probe>,
}

/// New contents that wait to be written.
pub(super) struct Rewrite {
    pub(super) at: Location,
    pub(super) new: Contents,
    /// The old contents hold something that the site no longer knows.
    pub(super) is_needed: bool,
}

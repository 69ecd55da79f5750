//! What anyone can read of a site without the lock: its header, and its [`Row`].
//!
//! A miss starts here. Machine code reads the rows too, so they lie in an array of their own. Only the
//! [store](super::SiteStore) writes, and it does so under the lock.

use super::segments::Segments;
use super::{Embedding, Location, Pace, Position, Row, SiteId, Ticket, Turn};
use crate::case::{Kind, Name};
use crate::slab::{FunctionIndex, Number, Serial};
use crate::sync::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::sync::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, AtomicUsize, fence};

/// A site as it was at one moment.
#[derive(Clone, Copy)]
pub(crate) struct Site {
    pub(crate) id: SiteId,
    pub(crate) kind: Kind,
    pub(crate) name: Name,
    /// A collector has cleared the name, or there is none yet. The host must not be shown it.
    pub(crate) is_nameless: bool,
    /// The VM has asked for the id of a cell that has run once. Until the cell runs again, its site has no
    /// name, learns nothing, and does not touch the cell.
    pub(crate) is_placeholder: bool,
    /// In the user's program. A plain `usize` that is called a position is one in this directory.
    pub(crate) position: Position,
    pub(crate) embedding: Embedding,
    /// Its [`Pace`], as bits, since a miss is quicker if this struct has few fields.
    pub(crate) pace: u8,
    /// Null until it needs one. It is valid until the reader's next safepoint, or call of the cache.
    pub(crate) row: *const Row,
}

impl Site {
    #[inline(always)]
    pub(crate) fn is_cell(&self) -> bool {
        matches!(self.embedding, Embedding::Cell(_))
    }

    #[inline(always)]
    pub(crate) fn pace(&self) -> Pace {
        Pace::from_bits(self.pace)
    }

    pub(crate) fn holds_name(&self) -> bool {
        !self.kind.is_keyed() && !self.is_nameless
    }
}

/// A [`Site`] in 32 bytes, since every site pays for this even if it never runs.
#[derive(Default)]
struct Header {
    name: AtomicU64,
    position: AtomicU64,
    embedding: AtomicU64,
    generation: AtomicU32,
    turn: AtomicU16,
    pace: AtomicU8,
    /// The kind's number and the three flags below, or `VACANT`.
    kind: AtomicU8,
}

const IS_CELL: u8 = 0x80;
const IS_NAMELESS: u8 = 0x40;
const IS_PLACEHOLDER: u8 = 0x20;
const VACANT: u8 = 0x1f;

#[derive(Default)]
pub(crate) struct Directory {
    headers: Segments<Header>,
    /// The address of each site's row, or 0.
    rows: Segments<AtomicUsize>,
    cache: Serial,
    epoch: AtomicU64,
}

impl Directory {
    #[inline(always)]
    pub(crate) fn ticket(&self) -> Ticket {
        Ticket { cache: self.cache, epoch: self.epoch.load(Acquire) }
    }

    /// The site at `position`. It is not removed meanwhile, since the caller is running it or holds the lock.
    #[inline(always)]
    pub(crate) fn at(&self, position: usize) -> Option<Site> {
        let header = self.headers.get(position)?;
        let (kind, word) = (header.kind.load(Relaxed), header.embedding.load(Relaxed));
        let function = FunctionIndex::at((word >> 32) as usize);
        let in_source = header.position.load(Relaxed);
        Some(Site {
            id: SiteId::new(position, header.generation.load(Relaxed)),
            kind: *Kind::ALL.get(usize::from(kind & VACANT))?,
            name: Name(header.name.load(Relaxed)),
            is_nameless: kind & IS_NAMELESS != 0,
            is_placeholder: kind & IS_PLACEHOLDER != 0,
            position: Position::new((in_source >> 32) as u32, in_source as u32),
            embedding: match kind & IS_CELL {
                0 => Embedding::Code(Location { function, index: word as u32 }),
                _ => Embedding::Cell(word as usize),
            },
            pace: header.pace.load(Relaxed),
            row: self.row(position),
        })
    }

    /// The id of the site that is at `position`, or that was there last.
    #[inline(always)]
    pub(crate) fn id_at(&self, position: usize) -> SiteId {
        SiteId::new(position, self.header(SiteId::at(position)).generation.load(Relaxed))
    }

    #[inline(always)]
    pub(crate) fn is_cell(&self, id: SiteId) -> bool {
        self.header(id).kind.load(Relaxed) & IS_CELL != 0
    }

    #[inline(always)]
    pub(super) fn row(&self, position: usize) -> *const Row {
        self.rows.get(position).map_or(0, |row| row.load(Acquire)) as *const Row
    }

    /// The site of an id that the VM has given. That site may be going at this very moment.
    pub(crate) fn get(&self, id: SiteId) -> Option<Site> {
        let site = self.at(id.position()).filter(|site| site.id == id)?;
        // Pairs with the fence in `write`: had we read part of a later site, we would see its generation.
        fence(Acquire);
        (self.header(id).generation.load(Relaxed) == id.generation()).then_some(site)
    }

    /// The next turn of a site that only one thread runs.
    #[inline(always)]
    pub(crate) fn draw_turn(&self, id: SiteId) -> Turn {
        let last = &self.header(id).turn;
        let turn = Turn(last.load(Relaxed)).next();
        last.store(turn.0, Relaxed);
        turn
    }

    /// Machine code finds the address of the site's row at `base + 8 * position`.
    pub(super) fn base_of_rows(&self, id: SiteId) -> usize {
        self.rows.base(id.position())
    }

    #[inline(always)]
    fn header(&self, id: SiteId) -> &Header {
        self.headers.get(id.position()).expect("a site that has been added")
    }

    /// Makes every case that has been looked up so far stale.
    #[inline]
    pub(crate) fn advance_epoch(&self) {
        self.epoch.store(self.epoch.load(Relaxed) + 1, Release);
    }

    /// Adds a site, or changes one. Its row stays as it is.
    ///
    /// # Safety
    /// No other thread is writing to the directory.
    pub(super) unsafe fn write(&self, site: &Site) {
        if site.id.position() == self.headers.len() {
            // SAFETY: this is the only writer.
            unsafe {
                self.rows.push(AtomicUsize::new(0));
                self.headers.push(Header { kind: AtomicU8::new(VACANT), ..Header::default() });
            }
        }
        let word = match site.embedding {
            Embedding::Code(at) => (at.function.position() as u64) << 32 | u64::from(at.index),
            Embedding::Cell(address) => address as u64,
        };
        let (header, Position { line, column }) = (self.header(site.id), site.position);
        header.generation.store(site.id.generation(), Relaxed);
        fence(Release);
        header.name.store(site.name.0, Relaxed);
        header.position.store(u64::from(line) << 32 | u64::from(column), Relaxed);
        header.embedding.store(word, Relaxed);
        header.pace.store(site.pace, Relaxed);
        let is_cell = if site.is_cell() { IS_CELL } else { 0 };
        let is_nameless = if site.is_nameless { IS_NAMELESS } else { 0 };
        let is_placeholder = if site.is_placeholder { IS_PLACEHOLDER } else { 0 };
        header.kind.store(site.kind as u8 | is_cell | is_nameless | is_placeholder, Relaxed);
    }

    #[inline]
    pub(crate) fn set_pace(&self, id: SiteId, pace: Pace) {
        self.header(id).pace.store(pace.to_bits(), Relaxed);
    }

    pub(super) fn vacate(&self, id: SiteId) {
        self.header(id).kind.store(VACANT, Relaxed);
    }

    pub(super) fn set_row(&self, id: SiteId, row: *const Row) {
        // Sequentially consistent: other threads see it before an invalidation returns.
        self.rows.get(id.position()).expect("a live site").store(row as usize, SeqCst);
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.headers.len() * (size_of::<Header>() + size_of::<AtomicUsize>())
    }
}

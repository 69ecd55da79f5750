//! A site's cases, published as data that never changes (rule 7).
//!
//! Shared routines, polymorphic cells and misses all read the same row. The first two find a case with
//! no search, so that no branch depends on the receiver: a hash of its map picks one *place*.
//!
//! | The site has | `fields` leads to | `records` leads to |
//! |---|---|---|
//! | a list | the row's own packed words | the row's own pointers, by the same perfect hash |
//! | a table | its name's column in the front | the table's first level |
//!
//! A case that has no place is still found by [`Row::find`].

use smallvec::SmallVec;

use super::Known;
use crate::case::{ANY_SITE, Map, Memory, Packed, Record, Selector, peek};
use crate::sync::{AtomicPtr, AtomicU64, Ordering};
use crate::table::{Column, FRONT_FACTOR, Level, Probe};

/// A map's place is `(map * factor) >> shift`, among the packed words at `start`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct FieldHash {
    pub(crate) factor: u64,
    pub(crate) start: u64,
    /// For a routine, which serves many sites: where this one's name is in the table's front.
    pub(crate) column: Column,
    pub(crate) shift: u32,
}

/// A word's place is `((word ^ seed) * factor) >> shift`, among the pointers at `start`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct PlaceHash {
    pub(crate) factor: u64,
    pub(crate) start: u64,
    pub(crate) seed: u32,
    pub(crate) shift: u32,
}

impl PlaceHash {
    #[inline(always)]
    fn place(&self, word: u64) -> usize {
        (word ^ u64::from(self.seed)).wrapping_mul(self.factor).wrapping_shr(self.shift) as usize
    }

    /// The hash that parts the most of `records` among `places` places, and whether it parts them all.
    /// About one factor in ten parts four maps among four places.
    fn best_for(records: &[&Record], places: usize) -> (Self, bool) {
        let shift = u64::BITS - places.ilog2();
        let mut hash = Self { factor: Level::BOTH[0].factor, start: 0, seed: 0, shift };
        let (mut best, mut most) = (hash, 0);
        for _ in 0..256 {
            let place = |it: &&Record| 1u32 << hash.place(Selector::hashed(it.map, it.second));
            let taken = records.iter().map(place).fold(0, |set, it| set | it).count_ones() as usize;
            if taken == records.len() {
                return (hash, true);
            } else if taken > most {
                (best, most) = (hash, taken);
            }
            hash.factor = hash.factor.wrapping_mul(0xd134_2543_de82_ef95);
        }
        (best, false)
    }
}

/// A field's hit reads only the first cache line, and any other hit only the second. C's header
/// repeats the layout.
#[repr(C, align(64))]
pub(crate) struct Row {
    pub(crate) fields: FieldHash,
    /// `None` if the row's own places have all of its cases.
    rest: Option<Box<Rest>>,
    pub(crate) own_fields: [AtomicU64; Self::PLACES],
    pub(crate) records: PlaceHash,
    /// What a record in a place has to be for. At a keyed site, that is an element.
    pub(crate) name: u64,
    pub(crate) own_records: [AtomicPtr<Record>; Self::PLACES],
}

/// Where a row's cases are, if its own places do not have them all.
enum Rest {
    Table(Probe),
    List {
        /// Where each record is.
        addresses: Box<[usize]>,
        /// For a list that is longer than the row's own places, or has no hash into them. About one in
        /// 2,000 sets of four small numbers has none.
        more_places: Option<Box<Places<{ Row::MOST_PLACES }>>>,
    },
}

fn address_of(record: &Record) -> usize {
    std::ptr::from_ref(record) as usize
}

type Places<const N: usize> = ([AtomicU64; N], [AtomicPtr<Record>; N]);

/// What an empty place points to. Unlike a constant, it has one address.
static NO_RECORD: Record = Record::NONE;

fn empty_places<const N: usize>(empty: Packed) -> Places<N> {
    let no_record = |_| AtomicPtr::new(std::ptr::from_ref(&NO_RECORD).cast_mut());
    (std::array::from_fn(|_| AtomicU64::new(empty.0)), std::array::from_fn(no_record))
}

impl Row {
    pub(crate) const PLACES: usize = 4;
    const MOST_PLACES: usize = 16;

    /// The offset of the receiver's in-object field. The layout [packs fields](crate::Layout::packs_fields).
    ///
    /// # Safety
    /// The row's cache is alive. If the memory is `Private`, that cache is exclusive.
    #[inline(always)]
    pub(crate) unsafe fn field_for(&self, memory: Memory, map: Map) -> Option<u32> {
        // The front needs both words of a bucket tried, and in a list that does no harm.
        let place = map.0.wrapping_mul(self.fields.factor).wrapping_shr(self.fields.shift) as usize;
        let words = self.fields.start as *const AtomicU64;
        // SAFETY: the hash stays within its array, whose length is even.
        let [first, second] = [place, place ^ 1].map(|at| unsafe { peek!(memory, *words.add(at)) });
        let found = std::hint::select_unpredictable(Packed(first).map() == map, first, second);
        (Packed(found).map() == map).then_some(Packed(found).offset())
    }

    /// The record in the receiver's place, if it is the right one. It may be [`Record::NONE`].
    ///
    /// # Safety
    /// As `field_for`. The result is used only as long as the row is.
    #[inline(always)]
    pub(crate) unsafe fn record_for(
        &self,
        memory: Memory,
        map: Map,
        second: Option<u64>,
    ) -> Option<&Record> {
        let place = self.records.place(Selector::hashed(map, second.unwrap_or(0)));
        let places = self.records.start as *const AtomicPtr<Record>;
        // SAFETY: the hash stays within its array, and a record is freed only after a grace period.
        let record = unsafe { &*peek!(memory, *places.add(place)) };
        let has_words = record.map == map && second.is_none_or(|second| record.second == second);
        (has_words && record.name == self.name).then_some(record)
    }

    /// Searches all of the site's cases.
    ///
    /// # Safety
    /// As `record_for`.
    #[inline(always)]
    pub(crate) unsafe fn find(&self, wanted: &Selector) -> Option<&Record> {
        // SAFETY: a record is freed only after a grace period, and a table lasts as long as its cache.
        unsafe {
            match self.rest.as_deref() {
                None => self
                    .record_for(Memory::Atomic, wanted.map, Some(wanted.second))
                    .filter(|it| it.matches(wanted)),
                Some(Rest::List { addresses, .. }) => addresses
                    .iter()
                    .map(|&at| &*(at as *const Record))
                    .find(|it| it.matches(wanted)),
                Some(Rest::Table(probe)) => probe.find(wanted),
            }
        }
    }

    /// Whether a routine, which looks only in the row's own places or in a shared table, finds all.
    pub(crate) fn suits_routine(&self) -> bool {
        match self.rest.as_deref() {
            None => true,
            Some(Rest::List { more_places, .. }) => more_places.is_none(),
            Some(Rest::Table(probe)) => probe.site == ANY_SITE,
        }
    }

    pub(crate) fn shows(&self, known: Known<'_>) -> bool {
        let listed = || known.records().map(address_of);
        let has_cases = match (self.rest.as_deref(), known.probe) {
            (Some(Rest::Table(own)), probe) => probe == Some(*own),
            (_, Some(_)) => false,
            (Some(Rest::List { addresses, .. }), None) => listed().eq(addresses.iter().copied()),
            (None, None) => {
                let own = self.own_records.each_ref().map(|it| it.load(Ordering::Relaxed) as usize);
                let count = own.iter().filter(|&&it| it != address_of(&NO_RECORD)).count();
                listed().count() == count && listed().all(|it| own.contains(&it))
            }
        };
        has_cases && self.name == known.name
    }

    /// What it points to.
    pub(super) fn heap_bytes(&self) -> usize {
        match self.rest.as_deref() {
            None => 0,
            Some(Rest::Table(_)) => size_of::<Rest>(),
            Some(Rest::List { addresses, more_places }) => {
                size_of::<Rest>()
                    + size_of_val(&**addresses)
                    + more_places.as_deref().map_or(0, size_of_val)
            }
        }
    }

    /// A row that is yet to be [filled](Self::fill). `empty` is the packed word that matches no object.
    pub(super) fn blank(name: u64, empty: Packed) -> Self {
        let (own_fields, own_records) = empty_places(empty);
        let fields = FieldHash { factor: 0, start: 0, column: Column::EMPTY, shift: 0 };
        let records = PlaceHash { factor: 0, start: 0, seed: 0, shift: 0 };
        Self { fields, rest: None, own_fields, records, name, own_records }
    }

    /// The row is at its final address, which it will point into.
    pub(super) fn fill(&mut self, known: Known<'_>, empty: Packed) {
        let placed: SmallVec<[&Record; Self::PLACES]> =
            known.records().filter(|it| it.name == self.name).collect();
        let (mut hash, is_perfect) = PlaceHash::best_for(&placed, Self::PLACES);
        if !is_perfect {
            (hash, _) = PlaceHash::best_for(&placed, Self::MOST_PLACES);
        }
        if !is_perfect || placed.len() < known.records().count() {
            let addresses = known.records().map(address_of).collect();
            let more_places = (!is_perfect).then(|| Box::new(empty_places(empty)));
            self.rest = Some(Box::new(Rest::List { addresses, more_places }));
        }
        let (fields, records): (&[AtomicU64], &[AtomicPtr<Record>]) = match self.rest.as_deref() {
            Some(Rest::List { more_places: Some(places), .. }) => (&places.0, &places.1),
            _ => (&self.own_fields, &self.own_records),
        };
        for record in placed {
            let place = hash.place(Selector::hashed(record.map, record.second));
            fields[place].store(record.packed().unwrap_or(empty).0, Ordering::Relaxed);
            records[place].store(std::ptr::from_ref(record).cast_mut(), Ordering::Relaxed);
        }
        let PlaceHash { factor, shift, .. } = hash;
        self.fields = FieldHash { factor, start: fields.as_ptr() as u64, shift, ..self.fields };
        self.records = PlaceHash { start: records.as_ptr() as u64, ..hash };
        if let Some(probe) = known.probe {
            self.lead_to_table(probe);
        }
    }

    /// Leads an empty row on to a table. A private one has no places, since a reader of those does not
    /// compare the site.
    fn lead_to_table(&mut self, probe: Probe) {
        self.rest = Some(Box::new(Rest::Table(probe)));
        let (shift, column) = (u64::BITS - u32::from(probe.bits), probe.column);
        if let Some(start) = probe.column_address() {
            // The same bucket as `bucket_in_column` gives, counted in words.
            let factor = u64::from(FRONT_FACTOR) << 32;
            self.fields = FieldHash { factor, start: start as u64, column, shift: shift - 1 };
        }
        if self.suits_routine() {
            let [level, _] = Level::BOTH;
            let seed = level.seed(self.name, probe.site);
            self.records =
                PlaceHash { factor: level.factor, start: probe.levels as u64, seed, shift };
        }
    }
}

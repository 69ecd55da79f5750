//! What a site that shares a routine gives it, which Rust and machine code must agree on.

use super::{Layout, Map, Record};

/// A site's list, in one cache line. It never changes while the site has it.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub(crate) struct Route {
    /// The site's number.
    pub(crate) site: u64,
    /// It gives each of the maps a [place](Self::place) of its own.
    pub(crate) factor: u64,
    /// The address of the record in each place.
    pub(crate) records: usize,
    /// The same cases, for those that can be packed.
    pub(crate) words: [u64; Self::PLACES],
}

impl Route {
    pub(crate) const PLACES: usize = 4;
    pub(crate) const SHIFT: u32 = u64::BITS - Self::PLACES.ilog2();

    const fn place(map: Map, factor: u64) -> usize {
        (map.0.wrapping_mul(factor) >> Self::SHIFT) as usize
    }

    /// Finds a factor that parts `records`, and puts each in its place. About one in ten parts four.
    pub(crate) fn arrange(
        layout: &Layout,
        records: &[Record],
    ) -> Option<(u64, [Record; Self::PLACES])> {
        let next = |it: &u64| Some(it.wrapping_mul(0xd134_2543_de82_ef95));
        let parts = |&factor: &u64| {
            let places =
                records.iter().fold(0u32, |set, it| set | 1 << Self::place(it.map, factor));
            places.count_ones() as usize == records.len()
        };
        let factors = std::iter::successors(Some(0x9e37_79b9_7f4a_7c15), next);
        let factor =
            factors.take(if records.len() > Self::PLACES { 0 } else { 1000 }).find(parts)?;
        let mut places = [Record::blank(layout); Self::PLACES];
        records.iter().for_each(|record| places[Self::place(record.map, factor)] = *record);
        Some((factor, places))
    }
}

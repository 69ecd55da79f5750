//! The lists of the sites that have learnt something, side by side.

use std::ops::{Index, IndexMut};

use crate::model::{ListIndex, ListedCase, Number, SiteId};

pub(super) struct List {
    pub(super) site: SiteId,
    /// Oldest first.
    pub(super) cases: Vec<ListedCase>,
    /// The site's cases are in the megamorphic table, and not here.
    pub(super) is_in_table: bool,
    /// One of its cases may be wrong at other sites, so it uses a private table.
    pub(super) is_private: bool,
    /// If it is not 0 the site rests, until the table has had so many of its cases in a row.
    pub(super) rest: u8,
}

impl List {
    /// Makes an empty list as good as new.
    pub(super) fn reset(&mut self, site: SiteId) {
        (self.site, self.is_in_table, self.is_private, self.rest) = (site, false, false, 0);
    }
}

/// Lists beyond `len` are empty, and are kept so that learning again allocates nothing.
#[derive(Default)]
pub(super) struct Lists {
    lists: Vec<List>,
    len: usize,
}

impl Lists {
    #[inline]
    pub(super) fn add(&mut self, site: SiteId) -> ListIndex {
        match self.lists.get_mut(self.len) {
            Some(spare) => spare.reset(site),
            None => self.lists.push(List {
                site,
                cases: Vec::with_capacity(1),
                is_in_table: false,
                is_private: false,
                rest: 0,
            }),
        }
        self.len += 1;
        ListIndex::at(self.len - 1)
    }

    /// Removes an empty list. Gives the site whose list is now at `index`: its own, if it was last.
    pub(super) fn remove(&mut self, index: ListIndex) -> SiteId {
        self.len -= 1;
        self.lists.swap(index.position(), self.len);
        self[index].site
    }

    pub(super) fn in_use(&self) -> &[List] {
        &self.lists[..self.len]
    }

    pub(super) fn heap_bytes(&self) -> usize {
        let cases: usize = self.lists.iter().map(|list| list.cases.capacity()).sum();
        self.lists.capacity() * size_of::<List>() + cases * size_of::<ListedCase>()
    }
}

impl Index<ListIndex> for Lists {
    type Output = List;

    #[inline]
    fn index(&self, index: ListIndex) -> &List {
        &self.lists[index.position()]
    }
}

impl IndexMut<ListIndex> for Lists {
    #[inline]
    fn index_mut(&mut self, index: ListIndex) -> &mut List {
        &mut self.lists[index.position()]
    }
}

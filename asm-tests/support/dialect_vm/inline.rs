//! A site that is an inline cell: running it, moving it and making it cold.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use icpatch::{Answer, CellSite, InlineCell, SiteId};

use super::site::POSITION;
use super::{Embedding, Rig, Site};
use crate::{COLD, TestMode, VACATED, bytes_of, copy_of, set_bytes};

#[derive(Default)]
pub(super) struct Inline {
    cell: RefCell<Rc<InlineCell>>,
    answer: Cell<Option<Answer>>,
}

impl Site {
    /// Where its inline cell is now.
    pub fn inline_cell(&self) -> Rc<InlineCell> {
        Rc::clone(&self.inline.as_ref().expect("an inline cell").cell.borrow())
    }

    /// What the last run to return gave, if it is an inline cell.
    pub fn answer(&self) -> Option<Answer> {
        self.inline.as_ref()?.answer.get()
    }
}

impl<M: TestMode> Rig<M> {
    pub(super) fn new_inline(&self) -> Inline {
        let inline = Inline::default();
        self.lent.borrow_mut().push(Rc::clone(&inline.cell.borrow()));
        inline
    }

    pub(super) fn run_inline(&self, site: &Site, operands: [u64; 3]) -> Answer {
        let (Embedding::InlineCell(entry), Some(inline)) = (site.embedding, &site.inline) else {
            panic!("{site:?} is no inline cell");
        };
        let describe = || {
            let name = self.heap().name(site.name);
            if site.is_cold() { CellSite::new(name, "f", POSITION) } else { name.into() }
        };
        // SAFETY: the rig keeps the cell in place, and a site has one kind.
        let answer =
            unsafe { entry.run(self, (&site.inline_cell(), site.kind), &describe, operands) };
        // User code may have moved the cell, or made it cold.
        self.id_of(site);
        inline.answer.set(Some(answer));
        answer
    }

    /// `None` for a cold cell. One that is inside its first run has a site already.
    pub(super) fn id_of(&self, site: &Site) -> Option<SiteId> {
        if site.is_cold() {
            site.id.set(self.site_of(&site.inline_cell()));
        }
        site.id.get()
    }

    /// Copies a site's cell, runs `meanwhile`, and only then tells the cache. That must not run the
    /// site. Says whether the copy had gone stale.
    pub fn move_cell(&self, site: &Site, meanwhile: impl FnOnce()) -> bool {
        let old = site.inline_cell();
        let new = Rc::new(copy_of(&old));
        meanwhile();
        let is_stale = bytes_of(&new) != bytes_of(&old);
        // SAFETY: the original never runs again, and the rig keeps the copy in place.
        unsafe {
            self.cells_moved(std::slice::from_ref(&new)).unwrap();
            set_bytes(&old, VACATED);
        }
        assert!(site.is_cold() || self.site_of(&new) == Some(site.id()));
        self.take_back(&old);
        self.lent.borrow_mut().push(Rc::clone(&new));
        site.inline.as_ref().unwrap().cell.replace(new);
        is_stale
    }

    /// Frees what the cache has for a site's cell, which may then run again.
    pub fn make_cold(&self, site: &Site) {
        let cell = site.inline_cell();
        // SAFETY: on one thread, an access that is under way is inside the host.
        unsafe { self.free_cells(std::slice::from_ref(&cell)) }.unwrap();
        assert_eq!((bytes_of(&cell), self.site_of(&cell)), (COLD, None));
        site.id.set(None);
    }

    pub(super) fn take_back(&self, cell: &Rc<InlineCell>) {
        self.lent.borrow_mut().retain(|it| !Rc::ptr_eq(it, cell));
    }
}

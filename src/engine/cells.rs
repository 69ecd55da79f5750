//! Sites that come and go with a cell.
//!
//! The engine keeps the address of each cell that it is given. The `unsafe` functions that lead here have
//! the VM promise that the cell stays there.

use super::Engine;
use crate::case::Kind;
use crate::cell::InlineCell;
use crate::error::Error;
use crate::site::{CellSite, Embedding, Goal, Site, SiteId};
use crate::slab::Scope;

impl Engine {
    /// Gives a cold cell its site. `None` if another thread has just done so.
    pub(crate) fn add_cell(
        &mut self,
        cell: &InlineCell,
        kind: Kind,
        site: CellSite,
    ) -> Option<SiteId> {
        if !cell.is_cold() {
            return None;
        }
        // Two billion sites would take over 100 GiB, and running out of memory aborts.
        assert!(self.sites.has_room_for(1), "too many sites");
        self.has_calls |= kind.is_call();
        let id = self.sites.add(kind, site.name, site.position, Embedding::Cell(cell.address()));
        self.sources.extend(self.log.is_on().then(|| (id, site.source.unwrap_or_default())));
        self.link_cell(&self.sites.site(id), cell);
        Some(id)
    }

    fn link_cell(&mut self, site: &Site, cell: &InlineCell) {
        self.cells.links.join(cell, site.id);
        if let Some(source) = self.sources.get(&site.id) {
            self.log.note_code(source, cell.address(), size_of::<InlineCell>());
        }
    }

    /// Has `copy` take the place of the cell that it is a copy of, or else leaves it cold.
    pub(crate) fn follow_cell(&mut self, copy: &InlineCell) -> Result<(), Error> {
        let original = self.cells.links.follow(copy, &self.sites.directory);
        // Its case may have changed since the copy was made, so that is written afresh.
        copy.make_cold();
        let original = original.ok_or(Error::Gone)?;
        self.sites.move_cell(&original, copy.address());
        self.link_cell(&original, copy);
        self.update(&[original.id], Goal::Withdraw);
        Ok(())
    }

    pub(crate) fn site_of(&self, cell: &InlineCell) -> Option<SiteId> {
        Some(self.cells.links.site_of(cell, &self.sites.directory)?.id)
    }

    /// Frees all of `cells` that have run, or none of them. No thread is running them.
    pub(crate) fn free_cells(&mut self, cells: &[InlineCell]) -> Result<(), Error> {
        let warm = || cells.iter().filter(|cell| !cell.is_cold());
        let sites: Vec<SiteId> =
            warm().map(|cell| self.site_of(cell)).collect::<Option<_>>().ok_or(Error::Gone)?;
        sites.iter().for_each(|&site| self.empty(site, true));
        warm().for_each(InlineCell::make_cold);
        self.remove_sites(&sites);
        Ok(())
    }

    pub(crate) fn free_cell_table(&mut self, table: &[InlineCell]) -> Result<(), Error> {
        self.free_cells(table).map(|()| _ = self.cells.tables.remove(&(table.as_ptr() as usize)))
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        let with_contents = |site: Site| {
            (site, (!self.draining.contains_key(&site.id)).then(|| self.cell_contents(&site)))
        };
        let cells = self.sites.all(Scope::All).filter(Site::is_cell).map(with_contents);
        self.cells.abandon(&self.sites.directory, cells);
    }
}

//! Sites that come and go with a cell.
//!
//! The engine keeps the address of each cell that it is given. The `unsafe` functions that lead here have
//! the VM promise that the cell stays there.

use super::Engine;
use crate::case::{Kind, Name};
use crate::cell::InlineCell;
use crate::error::Error;
use crate::site::{CellSite, Embedding, Goal, Position, Site, SiteId};
use crate::slab::Scope;

impl Engine {
    /// Gives a cell its site. `None` if another thread has just done so.
    pub(crate) fn introduce_cell(
        &mut self,
        cell: &InlineCell,
        kind: Kind,
        site: CellSite,
    ) -> Option<SiteId> {
        let meaning = Some((site.name, site.position));
        let introduced = match cell.has_site() {
            true if cell.is_introduced() => return None,
            true => self
                .sites
                .introduce(self.cells.links.site_of(cell, &self.sites.directory)?, meaning),
            false => self.add_cell(cell, kind, meaning),
        };
        self.sources
            .extend(self.log.is_on().then(|| (introduced.id, site.source.unwrap_or_default())));
        self.link_cell(&introduced, cell);
        Some(introduced.id)
    }

    fn add_cell(
        &mut self,
        cell: &InlineCell,
        kind: Kind,
        meaning: Option<(Name, Position)>,
    ) -> Site {
        // A billion sites would take over 40 GiB, and running out of memory aborts.
        assert!(self.sites.has_room_for(1), "too many sites");
        self.has_calls |= kind.is_call();
        let site = self.sites.add(kind, meaning, Embedding::Cell(cell.address()));
        if self.cells.links.marked_as(cell).is_some() {
            self.sites.progress(site.id).count_miss();
            self.update_pace(site.id);
        }
        site
    }

    fn link_cell(&mut self, site: &Site, cell: &InlineCell) {
        self.cells.links.join(cell, site);
        if let Some(source) = self.sources.get(&site.id) {
            self.log.note_code(source, cell.address(), size_of::<InlineCell>());
        }
    }

    /// Has each of `copies` take the place of the cell that it is a copy of, or else leaves it cold.
    pub(crate) fn follow_cells(&mut self, copies: &[InlineCell]) -> Result<(), Error> {
        // A cell that has no site does not say where it was.
        self.cells.in_first_run.clear();
        let with_sites = copies.iter().filter(|cell| cell.has_site());
        with_sites.map(|copy| self.follow_cell(copy)).fold(Ok(()), Result::and)
    }

    fn follow_cell(&mut self, copy: &InlineCell) -> Result<(), Error> {
        let original = self.cells.links.follow(copy, &self.sites.directory);
        // Its case may have changed since the copy was made, so that is written afresh.
        copy.make_cold();
        let original = original.ok_or(Error::Gone)?;
        self.sites.write(&Site { embedding: Embedding::Cell(copy.address()), ..original });
        self.link_cell(&original, copy);
        self.update(&[original.id], Goal::Withdraw);
        Ok(())
    }

    /// A cell that has run once gets a placeholder now.
    pub(crate) fn site_of(&mut self, cell: &InlineCell) -> Option<SiteId> {
        if cell.has_site() {
            return Some(self.cells.links.site_of(cell, &self.sites.directory)?.id);
        }
        let site = self.add_cell(cell, self.cells.links.marked_as(cell)?, None);
        self.link_cell(&site, cell);
        Some(site.id)
    }

    /// Frees all of `cells` that have run, or none of them. No thread is running them.
    pub(crate) fn free_cells(&mut self, cells: &[InlineCell]) -> Result<(), Error> {
        let sites = cells.iter().filter(|it| it.has_site()).map(|cell| self.site_of(cell));
        let sites: Vec<SiteId> = sites.collect::<Option<_>>().ok_or(Error::Gone)?;
        for &site in &sites {
            self.log_count(site);
            self.empty(site, true);
        }
        cells.iter().filter(|cell| !cell.is_blank()).for_each(InlineCell::make_cold);
        self.cells.in_first_run.retain(|&at| !cells.as_ptr_range().contains(&(at as *const _)));
        self.release_and_remove(&sites);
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

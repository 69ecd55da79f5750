//! Sites that come and go with a cell.

use std::sync::Arc;

use super::Engine;
use crate::cells::{DataCell, Lent};
use crate::error::Error;
use crate::inline::InlineCell;
use crate::model::{CellIndex, CellSite, Kind, Scope, SiteId};
use crate::sites::Embedding;

impl Engine {
    /// Makes a data cell: for the VM to use as it is, or as the rest of the cell that it has `lent`.
    pub(crate) fn add_cell(
        &mut self,
        kind: Kind,
        CellSite { name, source, position }: CellSite,
        lent: Option<Lent>,
    ) -> Result<(CellIndex, SiteId), Error> {
        if !self.sites.has_room_for(1) {
            return Err(Error::TooMany("sites"));
        }
        self.has_calls |= kind.is_call();
        lent.inspect(|_| self.tables.serve_inline_cells());
        let cell = self.cells.next();
        let site = self.sites.add(kind, name, position, Embedding::Cell(cell));
        self.cells.add(site, kind, name, source.unwrap_or_default(), lent);
        self.note_cell(cell);
        Ok((cell, site))
    }

    fn note_cell(&mut self, cell: CellIndex) {
        let is_direct = self.cells.is_direct(cell);
        let size = if is_direct { size_of::<DataCell>() } else { size_of::<InlineCell>() };
        let (source, address) = self.cells.describe(cell);
        self.log.note_code(source, address, size);
    }

    pub(crate) fn site_of(&self, cell: &InlineCell) -> Option<SiteId> {
        self.cells.site_of(cell)
    }

    pub(crate) fn follow_cell(&mut self, copy: Lent) -> Result<(), Error> {
        self.cells.follow(copy).map(|cell| self.note_cell(cell)).ok_or(Error::Gone)
    }

    pub(crate) fn free_cell(&mut self, site: SiteId) -> Result<(), Error> {
        match self.embedding(site)? {
            Embedding::Cell(cell) if self.cells.is_direct(cell) => self.retire_cells(&[site]),
            _ => Err(Error::Gone),
        }
    }

    /// Frees all of `cells` that have run, or none of them.
    pub(crate) fn free_cells(&mut self, cells: &[InlineCell]) -> Result<(), Error> {
        let warm = cells.iter().filter(|cell| cell.link().is_some());
        let sites: Option<Vec<SiteId>> = warm.map(|cell| self.site_of(cell)).collect();
        self.retire_cells(&sites.ok_or(Error::Gone)?)
    }

    pub(crate) fn add_cell_table(&mut self, table: Arc<[InlineCell]>) {
        self.cells.add_table(table);
    }

    pub(crate) fn free_cell_table(&mut self, table: &[InlineCell]) -> Result<(), Error> {
        self.free_cells(table).map(|()| self.cells.remove_table(table))
    }

    /// Gives the cells in `scope` their sites' names, after a collector has moved some.
    pub(super) fn rename_cells(&mut self, scope: Scope) {
        for site in self.sites.ids(scope).map(|id| &self.sites[id]) {
            if let Embedding::Cell(cell) = site.embedding {
                self.cells.set_name(cell, site.name);
            }
        }
    }

    fn retire_cells(&mut self, sites: &[SiteId]) -> Result<(), Error> {
        self.disable_for_good(sites)?;
        for &site in sites {
            if let Embedding::Cell(cell) = self.sites[site].embedding {
                self.cells.retire(cell, &mut self.grace);
            }
        }
        Ok(())
    }
}

//! Telling the policy what a site has lost, and what learning again would cost it.

use super::Engine;
use crate::model::SiteId;
use crate::sites::{Embedding, Setback};

/// How many slow accesses pay for an attempt that writes no code, with a lookup that is dear.
const PRICE_OF_DATA: u16 = 32;

impl Engine {
    /// Counts a setback that a patch would have to make good.
    pub(super) fn set_back(&mut self, site: SiteId, setback: Setback) {
        let price = match self.sites[site].embedding {
            Embedding::Code(at) => self.code.price(at),
            Embedding::Cell(_) => PRICE_OF_DATA,
        };
        self.set_back_at(site, setback, price);
    }

    /// Counts an attempt that ended before it wrote anything.
    pub(super) fn refuse(&mut self, site: SiteId, setback: Setback) {
        self.set_back_at(site, setback, PRICE_OF_DATA);
    }

    fn set_back_at(&mut self, site: SiteId, setback: Setback, price: u16) {
        self.sites.set_back(site, setback, price);
        self.shortcuts.withdraw(site, &mut self.grace);
    }
}

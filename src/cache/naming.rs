//! What profilers and debuggers call a cache's code.

use std::sync::Arc;

use super::core::Core;
use super::function::{Plan, Planned};
use super::site::{Site, Unit};
use super::{Cache, Host, Mode};
use crate::model::SiteId;
use crate::symbols::Symbol;

impl<H: Host<M>, M: Mode> Cache<H, M> {
    /// The text of each site's name, if a profiler or debugger wants it.
    pub(super) fn names(&self, plan: &Plan) -> Vec<Arc<str>> {
        if !self.inner.wants_names {
            return Vec::new();
        }
        let is_keyed = |core: &Core, site: &Planned| {
            core.templates
                .get(usize::from(site.template))
                .is_none_or(|t| t.shape.form.kind.is_keyed())
        };
        let keyed: Vec<bool> =
            self.step(|core| plan.sites.iter().map(|s| is_keyed(core, s)).collect());
        let name = |(site, keyed): (&Planned, bool)| {
            if keyed { "[]".into() } else { self.host().name(site.name).into() }
        };
        plan.sites.iter().zip(keyed).map(name).collect()
    }
}

impl Core {
    /// What a profiler calls a site, or its stub.
    pub(super) fn symbol_name(&self, site: u32, name: &str, suffix: &str) -> String {
        let Site { kind, function, position, .. } = self.sites[site];
        let function: &str = &self.units[function].source.function;
        let place = if position.line == 0 { String::new() } else { format!(":{position}") };
        format!("{} {name}{suffix} in {function}{place}", kind.as_str())
    }

    /// Each site under its own name, and the code between them under the function's.
    pub(super) fn symbols(&self, unit: u32, names: &[Arc<str>]) -> Vec<Symbol> {
        let Unit { sites, source, range, .. } = &self.units[unit];
        let site = |(id, name): (&SiteId, &Arc<str>)| Symbol {
            offset: self.sites[id.index()].offset as usize,
            len: self.shape(self.sites[id.index()].template).bytes.len(),
            name: self.symbol_name(id.index(), name, ""),
        };
        let mut sites: Vec<Symbol> = sites.iter().zip(names).map(site).collect();
        sites.sort_by_key(|symbol| symbol.offset);
        let gap = |from: usize, to: usize| {
            (from < to).then(|| Symbol {
                offset: from,
                len: to - from,
                name: source.function.to_string(),
            })
        };
        let (mut symbols, mut end): (Vec<Symbol>, usize) = (Vec::new(), 0);
        for site in sites {
            symbols.extend(gap(end, site.offset));
            end = site.offset + site.len;
            symbols.push(site);
        }
        symbols.extend(gap(end, range.len()));
        symbols
    }
}

//! `icpatch demo`: a guided run. The prose is fixed; every listing, value and trace line is live.

mod call;
mod page;

use anyhow::{Result, bail};
use icpatch::asm::Listing;
use icpatch::heap::{Heap, Value};
use icpatch::trace::Ring;
use icpatch::{Cache, Form, Function, Kind, Options, Position, Strategy};

use crate::json;
use page::Page;

/// The size of an object's header and its first field. In `p`, `x` is the second.
const TOO_SMALL: u32 = 40;

/// An object, and what the story calls it.
type Named<'h> = (&'static str, Value<'h>);

struct Demo<'h> {
    cache: Cache<&'h Heap>,
    events: Ring,
    page: Page,
}

pub fn story() -> Result<String> {
    let heap = Heap::new();
    let events = Ring::new(64);
    let cache = Cache::new(Heap::LAYOUT, &heap, Options::new().sink(events.clone()))?;
    if cache.strategy() == Strategy::Data {
        bail!(
            "the demo patches machine code, and this host allows none; `icpatch doctor` says why, \
             and `icpatch load` still works"
        );
    }
    let mut demo = Demo { cache, events, page: Page::new() };
    let object = |name: &'static str, text: &str| -> Result<Named> {
        Ok((name, json::read_all(&heap, text.as_bytes())?[0]))
    };
    let p = object("p", r#"{"w":1, "x":2}"#)?;
    let q = object("q", r#"{"w":3, "x":4}"#)?;
    let r = object("r", r#"{"x":5}"#)?;
    let wide = object("wide", r#"{"a":1,"b":2,"c":3,"d":4,"e":5,"f":6,"g":7,"h":8,"x":9}"#)?;
    let empty = object("empty", "{}")?;

    demo.page.heading("icpatch: watch an inline cache patch itself");
    demo.page.paragraph(&format!(
        "Objects with the same keys in the same order share a map. A load site remembers\n\
         a map, and where that map keeps the field, in its own instructions. All that\n\
         follows is running now, in this process (memory strategy: {}).",
        demo.cache.strategy()
    ));
    let site: Function = demo.site()?;
    demo.first_patch(&site, p, q)?;
    demo.second_map(&site, p, r)?;
    demo.other_outcomes(wide, empty)?;
    demo.staged_failure(p)?;
    call::link_and_retarget(&mut demo.page, p.1)?;
    demo.page.heading("Now on your own data");
    demo.page.paragraph(
        "  cargo metadata --format-version 1 | icpatch load '.packages[].name' --trace-ic",
    );
    Ok(demo.page.finish())
}

impl<'h> Demo<'h> {
    fn first_patch(&mut self, site: &Function, p: Named<'h>, q: Named<'h>) -> Result<()> {
        let fresh: Listing = self.listing(site)?;
        self.page.heading("1. A fresh site for o.x");
        self.page.paragraph(
            "It tests the tag, compares the map, and loads. The bytes in brackets can be\n\
             patched. No object has map 0, so for now every load misses.",
        );
        self.page.listing(&fresh, &fresh);

        self.page.heading("2. The patch");
        self.page.paragraph(
            "Let p = {w: 1, x: 2}. The first miss only warms the site up, so code that runs\n\
             once is never patched. The second makes it monomorphic.",
        );
        self.load(site, &[p, p])?;
        self.page.paragraph(
            "A mark such as (0->.)#x is a change of state at the site for x. The states are\n\
             0 (has not run), . (has run once), 1 (one map), P (a few maps) and N (many).",
        );
        self.page.paragraph(
            "The code now holds the map of p and the offset of x (^^ marks what changed):",
        );
        self.page.listing(&self.listing(site)?, &fresh);
        self.page.paragraph(
            "q = {w: 3, x: 4} has the same map, so it hits as well: no call, no lookup.",
        );
        self.load(site, &[p, q])
    }

    fn second_map(&mut self, site: &Function, p: Named<'h>, r: Named<'h>) -> Result<()> {
        let monomorphic: Listing = self.listing(site)?;
        self.page.heading("3. A second map");
        self.page.paragraph("r = {x: 5} has another map, and the site becomes polymorphic.");
        self.load(site, &[r, r, p])?;
        self.page
            .paragraph("The first map stays inline. The jump now leads to a stub with the second:");
        self.page.listing(&self.listing(site)?, &monomorphic);
        Ok(())
    }

    fn other_outcomes(&mut self, wide: Named<'h>, empty: Named<'h>) -> Result<()> {
        self.page.heading("4. When there is no inline patch");
        for (why, object) in [
            (
                "An object has room for eight fields. In `wide`, x is the ninth, a pointer away:",
                wide,
            ),
            ("`empty` has no x at all, so there is no offset to patch in:", empty),
        ] {
            let site: Function = self.site()?;
            self.page.paragraph(why);
            self.load(&site, &[object; 3])?;
        }
        self.page.paragraph("Both sites gave the right value throughout, and now hit in a stub.");
        Ok(())
    }

    /// Replaces the cache with one whose layout says that objects end before the `x` of `p`.
    fn staged_failure(&mut self, p: Named<'h>) -> Result<()> {
        let layout = Heap::LAYOUT.max_object_size(TOO_SMALL);
        let options = Options::new().sink(self.events.clone());
        self.cache = Cache::new(layout, *self.cache.host(), options)?;
        let site: Function = self.site()?;
        self.page.paragraph(&format!(
            "The last outcome is staged: nothing is wrong with this host. The demo tells a\n\
             new cache that objects end after {TOO_SMALL} bytes, so the offset of p.x does not fit:"
        ));
        self.load(&site, &[p, p])?;
        self.page
            .paragraph("That site goes on missing, and the slow lookup gives the right value.");
        Ok(())
    }

    /// A new function that is one site for `o.x`.
    fn site(&self) -> Result<Function> {
        let template = self.cache.template(Form::callable(Kind::Load))?;
        let x = self.cache.host().intern("x");
        Ok(self.cache.callable(&template, x, "demo", Position::default())?)
    }

    fn listing(&self, site: &Function) -> Result<Listing> {
        Ok(self.cache.site_listing(site.sites()[0])?)
    }

    /// Runs `site` on each object, and shows what it gave and what the cache said.
    fn load(&mut self, site: &Function, objects: &[Named<'h>]) -> Result<()> {
        let mut loads = Vec::new();
        for &(name, object) in objects {
            self.events.take();
            // SAFETY: the site has the callable form, and the object is of the cache's heap.
            let value: Value = unsafe { site.as_fn::<extern "C" fn(Value) -> Value>()(object) };
            let mut printed = Vec::new();
            json::write_line(&mut printed, value)?;
            let load = format!("{name}.x = {}", String::from_utf8(printed)?.trim_end());
            loads.push((load, self.events.take()));
        }
        self.page.results(loads)
    }
}

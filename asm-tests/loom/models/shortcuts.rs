//! A site's shortcut, which a miss reads with no lock.

use crate::check::reach;
use crate::site::{Keeping, Site};
use crate::vm::Sort;

/// The site gets a new case and then a shortcut with it, while a thread misses on that case.
fn is_published() {
    let site = Site::new(Keeping::Inline, Sort::Constant, &[1]);
    let thread = site.cache.register_thread();
    site.miss(&thread, 1);
    let reader = site.spawn(move |site, thread| reach(site.miss(thread, 2)));
    site.offer(2);
    site.miss(&thread, 2);
    reader.join().unwrap();
    site.cache.verify();
}

// The fence that ends the offer releases the case too, so no model can tell whether `publish` does.
models! {
    new_shortcut[1]: is_published() => ["hits", "misses"],
        needs_its_address_acquired: RelaxedLoads in "shortcuts" get;
}

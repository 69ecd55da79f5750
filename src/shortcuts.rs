//! The short way to the VM, for a miss that learns nothing.
//!
//! Some sites go on missing: a check fails, the receiver cannot be cached, or the site is not to
//! learn. The engine then publishes a [`Shortcut`], from which such a miss is decided with no lock and
//! no shared write. It takes that back before anything about the site changes.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::grace::{Garbage, Grace};
use crate::model::{Known, Number, Record, Selector, Shortcut, SiteId};
use crate::sync::{AtomicPtr, AtomicU64, AtomicUsize, Ordering};
use crate::table;

/// The readers' side.
pub(crate) struct Signposts {
    /// How many sites' positions it covers, and then the address of each one's shortcut, or 0.
    posts: AtomicPtr<AtomicUsize>,
    /// A copy of the engine's, for the ticket of a lookup.
    epoch: AtomicU64,
}

impl Signposts {
    /// # Safety
    /// The result is used only before the next safepoint, or the next call of the cache or the host.
    #[inline(always)]
    pub(crate) unsafe fn get<'a>(&self, position: usize) -> Option<&'a Shortcut> {
        let posts = self.posts.load(Ordering::Acquire);
        // SAFETY: the posts and the shortcuts outlive such a caller (rule 5).
        unsafe {
            if position >= (*posts).load(Ordering::Relaxed) {
                return None;
            }
            ((*posts.add(1 + position)).load(Ordering::Acquire) as *const Shortcut).as_ref()
        }
    }

    pub(crate) fn epoch(&self) -> u64 {
        self.epoch.load(Ordering::Acquire)
    }
}

/// # Safety
/// As [`Signposts::get`], which gave `shortcut`.
#[inline(always)]
pub(crate) unsafe fn known_case<'a>(shortcut: &'a Shortcut, of: &Selector) -> Option<&'a Record> {
    match shortcut.known {
        Known::List(ref records) => records.iter().find(
            #[inline(always)]
            |record| record.matches(of),
        ),
        // SAFETY: the caller's promise. The table is that of the shortcut's cache.
        Known::Table { levels, bits, site } => unsafe {
            table::find(levels, bits, &Selector { site, ..*of })
        },
    }
}

/// The side of whoever holds the cache's lock.
pub(crate) struct Shortcuts {
    signposts: Arc<Signposts>,
    posts: Arc<[AtomicUsize]>,
    published: FxHashMap<SiteId, Arc<Shortcut>>,
}

impl Shortcuts {
    pub(crate) fn new() -> Self {
        let posts: Arc<[AtomicUsize]> = [AtomicUsize::new(0)].into();
        let (first, epoch) = (AtomicPtr::new(posts.as_ptr().cast_mut()), AtomicU64::new(0));
        let signposts = Arc::new(Signposts { posts: first, epoch });
        Self { signposts, posts, published: FxHashMap::default() }
    }

    pub(crate) fn signposts(&self) -> Arc<Signposts> {
        Arc::clone(&self.signposts)
    }

    pub(crate) fn set_epoch(&mut self, epoch: u64) {
        self.signposts.epoch.store(epoch, Ordering::Release);
    }

    pub(crate) fn get(&self, site: SiteId) -> Option<&Shortcut> {
        self.published.get(&site).map(Arc::as_ref)
    }

    /// The site has none.
    pub(crate) fn publish(&mut self, shortcut: Shortcut, grace: &mut Grace) {
        let (site, shortcut) = (shortcut.site, Arc::new(shortcut));
        if 1 + site.position() >= self.posts.len() {
            self.cover((1 + site.position()).next_power_of_two(), grace);
        }
        self.posts[1 + site.position()].store(Arc::as_ptr(&shortcut) as usize, Ordering::Release);
        self.published.insert(site, shortcut);
    }

    fn cover(&mut self, positions: usize, grace: &mut Grace) {
        let old = self.posts[1..].iter().map(|post| post.load(Ordering::Relaxed));
        let words = [positions].into_iter().chain(old).chain(std::iter::repeat(0));
        let posts: Arc<[AtomicUsize]> = words.take(1 + positions).map(AtomicUsize::new).collect();
        self.signposts.posts.store(posts.as_ptr().cast_mut(), Ordering::SeqCst);
        grace.retire(Garbage::Posts(std::mem::replace(&mut self.posts, posts)));
    }

    #[inline(always)]
    pub(crate) fn withdraw(&mut self, site: SiteId, grace: &mut Grace) {
        if !self.published.is_empty()
            && let Some(old) = self.published.remove(&site)
        {
            self.retire(old, grace);
        }
    }

    /// Each costs its site one miss by the long way.
    pub(crate) fn withdraw_all(&mut self, grace: &mut Grace) {
        std::mem::take(&mut self.published).into_values().for_each(|old| self.retire(old, grace));
    }

    fn retire(&self, shortcut: Arc<Shortcut>, grace: &mut Grace) {
        // Sequentially consistent: other threads see it before an invalidation returns.
        self.posts[1 + shortcut.site.position()].store(0, Ordering::SeqCst);
        grace.retire(Garbage::Shortcut(shortcut));
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        let each = |shortcut: &Arc<Shortcut>| match &shortcut.known {
            Known::List(records) => size_of::<Shortcut>() + size_of_val(&**records),
            Known::Table { .. } => size_of::<Shortcut>(),
        };
        size_of_val(&*self.posts) + self.published.values().map(each).sum::<usize>()
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Shortcut> {
        self.published.values().map(Arc::as_ref)
    }
}

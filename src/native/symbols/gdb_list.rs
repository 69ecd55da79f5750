//! gdb's JIT interface: a linked list of ELF images, and a function that gdb breaks on.
//!
//! gdb looks for one list per executable, under a fixed name, so all JITs in it must share that
//! list. The two symbols are weak here, and another definition takes their place. The protocol has
//! no lock, though, and another JIT knows nothing of ours. So our entries stay between two fences
//! that are linked in once and never leave:
//!
//! ```text
//! descriptor -> theirs <-> FRONT <-> ours <-> ours <-> BACK <-> theirs
//! ```
//!
//! They write only the outer links of the fences, and we write only the inner ones. After the
//! fences are in, the worst that a race can do is to hide one announcement from the debugger.

use std::arch::global_asm;
use std::ptr::{self, NonNull};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering::SeqCst};
use std::{process, thread};

use crate::native::asm::TRAP;

// Stable Rust has no other way to define a weak symbol. The guard serves link-time optimisation,
// which joins the assembly of two versions of this crate.
global_asm!(
    ".ifndef __jit_debug_descriptor",
    ".pushsection .text.__jit_debug_register_code, \"ax\", @progbits",
    ".weak __jit_debug_register_code",
    ".type __jit_debug_register_code, @function",
    "__jit_debug_register_code:",
    "endbr64",
    "ret",
    ".size __jit_debug_register_code, . - __jit_debug_register_code",
    ".popsection",
    ".pushsection .data.__jit_debug_descriptor, \"aw\", @progbits",
    ".balign 8",
    ".weak __jit_debug_descriptor",
    ".type __jit_debug_descriptor, @object",
    "__jit_debug_descriptor:",
    ".long 1, 0",
    ".quad 0, 0",
    ".size __jit_debug_descriptor, 24",
    ".popsection",
    ".endif",
);

unsafe extern "C" {
    safe static __jit_debug_descriptor: Descriptor;
    safe fn __jit_debug_register_code();
}

/// Whether a debugger has found the interface, and waits for announcements.
pub(super) fn has_breakpoint() -> bool {
    // SAFETY: a function has a first byte, and x86-64 Linux maps programs readable.
    unsafe { (__jit_debug_register_code as *const u8).read_volatile() == TRAP }
}

const NO_ACTION: u32 = 0;
const REGISTER: u32 = 1;
const UNREGISTER: u32 = 2;

#[repr(C)]
struct Descriptor {
    version: u32,
    action: AtomicU32,
    relevant: AtomicPtr<Entry>,
    first: AtomicPtr<Entry>,
}

#[repr(C)]
struct Entry {
    next: AtomicPtr<Entry>,
    previous: AtomicPtr<Entry>,
    image: AtomicPtr<u8>,
    image_size: u64,
}

impl Entry {
    fn new(image: &[u8]) -> Self {
        Self {
            next: AtomicPtr::default(),
            previous: AtomicPtr::default(),
            image: AtomicPtr::new(image.as_ptr().cast_mut()),
            image_size: image.len() as u64,
        }
    }

    fn as_ptr(&self) -> *mut Self {
        ptr::from_ref(self).cast_mut()
    }

    fn announce(&self, action: u32) {
        __jit_debug_descriptor.relevant.store(self.as_ptr(), SeqCst);
        __jit_debug_descriptor.action.store(action, SeqCst);
        __jit_debug_register_code();
        __jit_debug_descriptor.action.store(NO_ACTION, SeqCst);
        __jit_debug_descriptor.relevant.store(ptr::null_mut(), SeqCst);
    }
}

/// Our stretch of the list, which all caches of the process share.
pub(super) struct List {
    front: &'static Entry,
    back: &'static Entry,
    /// The process whose thread is changing the list, or 0. Unlike a mutex, it lets a forked child
    /// see that the holder has vanished.
    holder: AtomicU32,
}

impl List {
    /// Puts the fences in on first use. gdb reads `nothing`, an image without symbols, for each.
    pub(super) fn join(nothing: Vec<u8>) -> &'static Self {
        static LIST: OnceLock<List> = OnceLock::new();
        LIST.get_or_init(|| {
            let nothing: &[u8] = nothing.leak();
            let [front, back] = &*Box::leak(Box::new([Entry::new(nothing), Entry::new(nothing)]));
            link(front, back);
            let first = &__jit_debug_descriptor.first;
            let theirs = first.update(SeqCst, SeqCst, |theirs| {
                back.next.store(theirs, SeqCst);
                front.as_ptr()
            });
            // SAFETY: by the protocol, a listed entry is live and has this layout.
            if let Some(theirs) = unsafe { theirs.as_ref() } {
                theirs.previous.store(back.as_ptr(), SeqCst);
            }
            Self { front, back, holder: AtomicU32::new(0) }
        })
    }

    /// Shows `image` to the debugger until the result is dropped.
    pub(super) fn insert(&'static self, image: Vec<u8>) -> Listed {
        let entry = NonNull::from(Box::leak(Box::new(Entry::new(&image))));
        let listed = Listed { list: self, entry, _image: image };
        let turn = self.lock();
        link(listed.entry(), turn.follow(&self.front.next));
        link(self.front, listed.entry());
        listed.entry().announce(REGISTER);
        listed
    }

    fn lock(&self) -> Turn<'_> {
        let pid = process::id();
        loop {
            match self.holder.swap(pid, SeqCst) {
                0 => return Turn(self),
                holder if holder == pid => thread::yield_now(),
                _ => return Turn(self).repaired(),
            }
        }
    }
}

/// Makes `second` follow `first`. The forward link comes last, so forward links are always whole.
fn link(first: &Entry, second: &Entry) {
    second.previous.store(first.as_ptr(), SeqCst);
    first.next.store(second.as_ptr(), SeqCst);
}

/// The right to change our stretch.
struct Turn<'a>(&'a List);

impl Turn<'_> {
    /// The entry behind `inner`, which is a link of one of our entries or an inner one of a fence.
    fn follow(&self, inner: &AtomicPtr<Entry>) -> &Entry {
        #[cfg(test)]
        tests::STEPS.set(tests::STEPS.get() + 1);
        // SAFETY: such a link leads to a fence or to one of our entries. Fences are never freed,
        // and an entry is freed only after a turn has unlinked it.
        unsafe { &*inner.load(SeqCst) }
    }

    /// A fork may have cut a change short, which leaves a backward link wrong.
    fn repaired(self) -> Self {
        let mut entry = self.0.front;
        while !ptr::eq(entry, self.0.back) {
            let next = self.follow(&entry.next);
            link(entry, next);
            entry = next;
        }
        self
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.holder.store(0, SeqCst);
    }
}

/// An image that is on the list.
pub(super) struct Listed {
    list: &'static List,
    entry: NonNull<Entry>,
    _image: Vec<u8>,
}

// SAFETY: the entry is owned, and whatever other threads change in it is atomic.
unsafe impl Send for Listed {}

impl Listed {
    fn entry(&self) -> &Entry {
        // SAFETY: the entry lives until `self` is dropped.
        unsafe { self.entry.as_ref() }
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        let (turn, entry) = (self.list.lock(), self.entry());
        link(turn.follow(&entry.previous), turn.follow(&entry.next));
        entry.announce(UNREGISTER);
        // SAFETY: it came from a box, and no link leads to it any more.
        drop(unsafe { Box::from_raw(self.entry.as_ptr()) });
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    thread_local! {
        /// How many links this thread has followed.
        pub(super) static STEPS: Cell<usize> = const { Cell::new(0) };
    }

    /// A stretch that no other test shares.
    fn private_list() -> &'static List {
        let [front, back] = &*Box::leak(Box::new([Entry::new(&[]), Entry::new(&[])]));
        link(front, back);
        Box::leak(Box::new(List { front, back, holder: AtomicU32::new(0) }))
    }

    /// The image sizes from front to back, after checking every backward link.
    fn sizes(list: &List) -> Vec<u64> {
        let (turn, mut sizes) = (list.lock(), Vec::new());
        let mut entry = list.front;
        while !ptr::eq(entry, list.back) {
            let next = turn.follow(&entry.next);
            assert_eq!(next.previous.load(SeqCst), entry.as_ptr());
            sizes.push(next.image_size);
            entry = next;
        }
        sizes.pop();
        sizes
    }

    #[test]
    fn a_hundred_thousand_blocks_take_three_steps_each() {
        const BLOCKS: usize = 100_000;
        let list = private_list();
        let mut listed: Vec<_> = (0..BLOCKS).map(|_| Some(list.insert(vec![0]))).collect();
        for step in 0..BLOCKS {
            listed[step * 7919 % BLOCKS] = None;
        }
        assert_eq!(STEPS.get(), 3 * BLOCKS);
        assert_eq!(sizes(list), []);
    }

    #[test]
    fn a_child_takes_over_from_a_thread_that_vanished_in_mid_change() {
        let list = private_list();
        let (_older, newer) = (list.insert(vec![0; 1]), list.insert(vec![0; 2]));
        // The first half of an insertion, by a thread of another process.
        let half_inserted = Entry::new(&[0; 9]);
        link(&half_inserted, newer.entry());
        list.holder.store(process::id() + 1, SeqCst);

        drop(newer);
        assert_eq!(sizes(list), [1]);
    }
}

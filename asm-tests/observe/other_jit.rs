//! Another JIT in the process defines gdb's interface symbols. It is a program of its own, since
//! the other tests use the definitions that icpatch brings.

use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{slice, thread};

use icpatch::asm::Assembler;
use icpatch::symbols::Symbols;
use icpatch::{CodeSpace, Function, Options};
use test_support::child::{alone, is_child, this_test};
use test_support::run;

#[repr(C)]
struct Entry {
    next: *mut Entry,
    previous: *mut Entry,
    image: *const u8,
    size: usize,
}

#[repr(C)]
struct Descriptor {
    version: u32,
    action: u32,
    relevant: *mut Entry,
    first: *mut Entry,
}

#[unsafe(no_mangle)]
static mut __jit_debug_descriptor: Descriptor =
    Descriptor { version: 1, action: 0, relevant: null_mut(), first: null_mut() };

static ANNOUNCEMENTS: AtomicUsize = AtomicUsize::new(0);

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn __jit_debug_register_code() {
    ANNOUNCEMENTS.fetch_add(1, Relaxed);
}

/// One of the other JIT's entries. Only one thread at a time makes or drops them.
struct Theirs(*mut Entry);

impl Theirs {
    fn new(image: &'static [u8]) -> Self {
        let (previous, image, size) = (null_mut(), image.as_ptr(), image.len());
        // SAFETY: listed entries are live, and icpatch leaves the head alone once it has joined.
        unsafe {
            let next = __jit_debug_descriptor.first;
            let entry = Box::into_raw(Box::new(Entry { next, previous, image, size }));
            if !next.is_null() {
                (*next).previous = entry;
            }
            __jit_debug_descriptor.first = entry;
            Self(entry)
        }
    }
}

impl Drop for Theirs {
    fn drop(&mut self) {
        // SAFETY: as in `new`.
        unsafe {
            let Entry { next, previous, .. } = *Box::from_raw(self.0);
            if !next.is_null() {
                (*next).previous = previous;
            }
            if previous.is_null() {
                __jit_debug_descriptor.first = next;
            } else {
                (*previous).next = next;
            }
        }
    }
}

/// The listed images that hold a `name_`, after checking every backward link.
fn images() -> Vec<Vec<u8>> {
    let (mut images, mut previous) = (Vec::new(), null_mut());
    // SAFETY: listed entries and their images are live, and no other thread is running.
    unsafe {
        let mut entry = __jit_debug_descriptor.first;
        while !entry.is_null() {
            assert_eq!((*entry).previous, previous);
            images.push(slice::from_raw_parts((*entry).image, (*entry).size).to_vec());
            (previous, entry) = (entry, (*entry).next);
        }
    }
    images.retain(|image| name_in(image).is_some());
    images
}

/// Where the letter after `name_` is.
fn name_in(image: &[u8]) -> Option<usize> {
    image.windows(5).position(|window| window == b"name_").map(|at| at + 5)
}

fn listed() -> String {
    images().iter().map(|image| char::from(image[name_in(image).unwrap()])).collect()
}

fn space() -> CodeSpace {
    CodeSpace::new(Options::new().symbols(Symbols::new().gdb())).unwrap()
}

fn install(space: &CodeSpace, name: &str) -> Function {
    let mut asm = Assembler::new();
    asm.bytes(&[0xc3]);
    space.install(asm.finish().unwrap(), name).unwrap()
}

fn free(space: &CodeSpace, function: &Function) {
    // SAFETY: these functions never run.
    unsafe { space.free(function) }.unwrap();
}

#[test]
fn both_keep_their_entries_in_the_other_jits_list() {
    alone(|| {
        let earlier = Theirs::new(b"name_A");
        let (first, second) = (space(), space());
        let function = install(&first, "name_b");
        let later = Theirs::new(b"name_C");
        install(&second, "name_d");
        assert_eq!((&*listed(), ANNOUNCEMENTS.load(Relaxed)), ("CdbA", 2));

        drop(earlier);
        free(&first, &function);
        assert_eq!(listed(), "Cd");
        drop(later);
        assert_eq!(listed(), "d");
        drop(second);
        assert_eq!((&*listed(), ANNOUNCEMENTS.load(Relaxed)), ("", 4));
    });
}

#[test]
fn both_register_at_once_without_a_common_lock() {
    alone(|| {
        let space = space();
        thread::scope(|scope| {
            let other = scope.spawn(|| {
                let mut kept = Theirs::new(b"name_A");
                while ANNOUNCEMENTS.load(Relaxed) < 10_000 {
                    kept = Theirs::new(b"name_A");
                }
                std::mem::forget(kept);
            });
            (0..5000).for_each(|_| free(&space, &install(&space, "name_b")));
            other.join().unwrap();
        });
        install(&space, "name_c");
        assert_eq!(listed(), "Ac");
    });
}

#[test]
fn the_caches_of_several_threads_share_the_list() {
    alone(|| {
        let churn = |name: &str| {
            let space = space();
            (0..2000).for_each(|_| free(&space, &install(&space, name)));
            install(&space, name);
            std::mem::forget(space);
        };
        thread::scope(|scope| {
            for name in ["name_a", "name_b", "name_c"] {
                scope.spawn(move || churn(name));
            }
        });
        let mut names: Vec<char> = listed().chars().collect();
        names.sort_unstable();
        assert_eq!(names, ['a', 'b', 'c']);
    });
}

#[test]
#[ignore = "needs gdb"]
fn gdb_names_the_code_of_both() {
    if is_child() {
        let space = space();
        let [model, _] = ["name_a", "name_b"].map(|name| install(&space, name));
        // The other JIT's image is one of ours, renamed.
        let mut image = images().pop().unwrap();
        free(&space, &model);
        while let Some(at) = image.windows(6).position(|window| window == b"name_a") {
            image[at + 5] = b'T';
        }
        let theirs = Theirs::new(image.leak());
        // SAFETY: no other thread uses the descriptor, and the signal only stops the process.
        unsafe {
            (__jit_debug_descriptor.relevant, __jit_debug_descriptor.action) = (theirs.0, 1);
            __jit_debug_register_code();
            libc::raise(libc::SIGTRAP);
        }
        return;
    }
    let gdb = ["gdb", "-nx", "-batch", "-ex", "run", "-ex", "info functions ^name_.$", "--args"];
    let output = run(&mut this_test(&gdb), "").ok().stdout;
    let names = output.lines().filter_map(|line| line.strip_prefix("\tvoid ")?.split('(').next());
    let mut names: Vec<&str> = names.collect();
    names.sort_unstable();
    assert_eq!(names, ["name_T", "name_b"], "{output}");
}

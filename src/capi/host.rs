//! A host whose methods are C's callbacks.
//!
//! `perform`, `call` and `resolve` may be left by `longjmp`, so they hold nothing to drop.

use std::cell::Cell;
use std::ffi::{c_char, c_void};
use std::ptr;

use super::argument::{StartsWithSize, callback, output, read, reference, text};
use super::case::{NO_CASE, icpatch_case};
use super::layout::{icpatch_layout, read_layout};
use super::site::{icpatch_kind, icpatch_source};
use super::status::{Failure, Outcome, icpatch_status, refuse_if, status};
use crate::api::{Access, Cache, Call, Host, Lookup, Mode, without_unwinding};
use crate::case::{Action, Case, Guard, Key, Kind, Layout, Map, Name, Reason, Reference, Target};
use crate::cell::InlineCell;
use crate::native::SavedRegisters;
use crate::site::{CellSite, SiteId};

/// A site of 32 bytes that lies in the VM's own tables. All zeros is a cold cell. Only the cache
/// writes to one, and once it has run it stays where it is, until `icpatch_free_cells`,
/// `icpatch_cells_moved` or the end of the cache.
///
/// A cell that has run is that cache's. On Linux, `icpatch_free` leaves a `static` one cold. Zero any
/// other before it runs in a new cache.
///
/// Generated code can test these words too, as the documentation of Rust's `InlineCell` describes.
#[repr(C, align(8))]
pub struct icpatch_cell {
    field_guard: u64,
    other_guard: u64,
    word: u64,
    slot: u16,
    tag: u8,
    sort: u8,
    link_: u32,
}

const _: () = {
    use std::mem::offset_of;
    assert!(size_of::<icpatch_cell>() == size_of::<InlineCell>());
    assert!(align_of::<icpatch_cell>() >= align_of::<InlineCell>());
    assert!(offset_of!(icpatch_cell, field_guard) == InlineCell::FIELD_GUARD as usize);
    assert!(offset_of!(icpatch_cell, other_guard) == InlineCell::OTHER_GUARD as usize);
    assert!(offset_of!(icpatch_cell, word) == InlineCell::WORD as usize);
    assert!(offset_of!(icpatch_cell, slot) == InlineCell::SLOT as usize);
    assert!(offset_of!(icpatch_cell, tag) == InlineCell::TAG as usize);
    assert!(offset_of!(icpatch_cell, sort) == InlineCell::SORT as usize);
};

/// What `hits.h` repeats of a row and a record.
const _: () = {
    use std::mem::offset_of;

    use crate::case::{GuardSort, Op::*, Record, Selector};
    use crate::site::Row;
    assert!(InlineCell::POINTS_TO_ROW == 127 && Selector::SECOND_FACTOR == 0xd6e8_feb8_6659_fd93);
    assert!(offset_of!(Row, fields.factor) == 0 && offset_of!(Row, records.factor) == 64);
    assert!(offset_of!(Row, fields.start) == 8 && offset_of!(Row, fields.shift) == 20);
    assert!(offset_of!(Row, records.start) == 72 && offset_of!(Row, records.shift) == 84);
    assert!(offset_of!(Row, name) == 88);
    assert!(offset_of!(Record, op) == 12 && offset_of!(Record, tag) == 15);
    assert!(offset_of!(Record, word) == 24 && offset_of!(Record, target) == 40);
    assert!(offset_of!(Record, second_guard) == 13);
    assert!(GuardSort::IN_RECEIVER == 1 && GuardSort::IS_WIDE == 2);
    assert!(offset_of!(Record, guard_words) == 40 + 2 * size_of::<usize>());
    assert!(InObject as u8 == 0 && Constant as u8 == 1 && InheritedOutOfLine as u8 == 4);
    assert!(AddInObject as u8 == 5 && Narrow as u8 == 7 && Accessor as u8 == 10);
    assert!(Element as u8 == 12 && Call as u8 == 14 && CallInheritedOutOfLine as u8 == 18);
};

/// The general registers at a site in machine code.
pub struct icpatch_registers(());

/// A request for a case. The receiver, if the site has one, is an object or has an immediate's map.
#[repr(C)]
pub struct icpatch_lookup {
    kind: icpatch_kind,
    /// Whether the site is a cell, and not machine code. The two never share a case.
    is_cell: bool,
    /// Whether an element is asked for, and not `name`.
    is_index: bool,
    /// With its tag; the first word at a site that takes words; and otherwise 0.
    receiver: u64,
    /// The second word of a pair.
    second: u64,
    /// In shared mode, answer for this map even if the receiver's has changed. At a global, it is 0.
    map: u64,
    /// The site's name. At a keyed site, it is the key.
    name: u64,
    /// For `icpatch_found` and `icpatch_lookup_site`.
    found_: *const c_void,
}

/// An access for the host to do. Its words are copies, which the cache does not use again.
#[repr(C)]
pub struct icpatch_access {
    /// For `icpatch_access_site`.
    access_: *const c_void,
    kind: icpatch_kind,
    line: u32,
    column: u32,
    /// Any value; the first word at a site that takes words; and otherwise 0.
    receiver: u64,
    /// The second word of a pair.
    second: u64,
    /// The site's name. At a keyed site it is the key, which can be any value.
    name: u64,
    /// What is to be stored.
    value: u64,
    /// Null unless the access came from machine code.
    registers: *const icpatch_registers,
    /// Whether the site is a cell, and not machine code.
    is_cell: bool,
}

/// A getter or a setter for the host to call.
#[repr(C)]
pub struct icpatch_accessor {
    kind: icpatch_kind,
    /// The `word` of the case.
    accessor: u64,
    receiver: u64,
    /// What a setter is given.
    value: u64,
    /// Null unless the access came from machine code.
    registers: *const icpatch_registers,
}

/// What a word that the cache holds is. Not every one need be a pointer.
#[derive(Clone, Copy)]
#[repr(C)]
pub enum icpatch_reference {
    /// A receiver's map, or the new map of a transition.
    ICPATCH_HOLDS_MAP,
    /// The name of a site, or the key of a case.
    ICPATCH_HOLDS_NAME,
    /// The holder of an inherited field.
    ICPATCH_HOLDS_HOLDER,
    /// The word of a constant, of an absent property or of an accessor; or a callee.
    ICPATCH_HOLDS_CONSTANT,
    /// One of the words of a site that takes words.
    ICPATCH_HOLDS_WORD,
    /// The address of a target.
    ICPATCH_HOLDS_TARGET,
}

impl From<Reference> for icpatch_reference {
    fn from(reference: Reference) -> Self {
        match reference {
            Reference::Map(_) => Self::ICPATCH_HOLDS_MAP,
            Reference::Name(_) => Self::ICPATCH_HOLDS_NAME,
            Reference::Holder(_) => Self::ICPATCH_HOLDS_HOLDER,
            Reference::Constant(_) => Self::ICPATCH_HOLDS_CONSTANT,
            Reference::Word(_) => Self::ICPATCH_HOLDS_WORD,
            Reference::Target(_) => Self::ICPATCH_HOLDS_TARGET,
        }
    }
}

/// The VM's side of a cache. Make it `static const`, with all that it points to, and the compiler
/// specialises a cell's hit to it.
///
/// Only `perform`, `call` and `resolve` may run user code, change objects, collect, pass a safepoint,
/// step out, or raise an error by `longjmp` or a C++ exception. No lock is held during any
/// callback.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct icpatch_host {
    size: usize,
    layout: *const icpatch_layout,
    /// Whether many threads run the cache's sites, each of them registered. If not, only the thread
    /// that made the cache uses it.
    shared: bool,
    /// Says how to do this access for all objects with the receiver's map, by calling
    /// `icpatch_found`. If it does not, the access goes uncached.
    lookup: Option<unsafe extern "C-unwind" fn(vm: *mut c_void, lookup: *const icpatch_lookup)>,
    /// Does the whole access the slow way, and gives the value or its address. A host that only uses
    /// `icpatch_try` can leave out both this and `lookup`.
    perform:
        Option<unsafe extern "C-unwind" fn(vm: *mut c_void, access: *const icpatch_access) -> u64>,
    /// Calls a getter or a setter. A host that has no accessors needs none.
    call: Option<
        unsafe extern "C-unwind" fn(vm: *mut c_void, accessor: *const icpatch_accessor) -> u64,
    >,
    /// Gives the address that a call is to go to this once, which for machine code is never 0, and may
    /// set `*callee`. A host that has no call sites needs none.
    resolve: Option<
        unsafe extern "C-unwind" fn(
            vm: *mut c_void,
            access: *const icpatch_access,
            callee: *mut u64,
        ) -> usize,
    >,
    /// Optional. Runs after each store that a case has done. A hit in machine code calls it too, unless
    /// its form has a `write_barrier` of its own, or is `without_write_barrier`.
    write_barrier: Option<unsafe extern "C-unwind" fn(vm: *mut c_void, receiver: u64, value: u64)>,
    /// Optional. Tells a generational or concurrent collector that `site` now holds `word`.
    holds: Option<
        unsafe extern "C-unwind" fn(vm: *mut c_void, site: u64, what: icpatch_reference, word: u64),
    >,
    /// Optional. Gives the text of a name or a key for logs, which is copied at once. It ends at a
    /// zero byte, unless `*length` is set.
    name: Option<
        unsafe extern "C-unwind" fn(
            vm: *mut c_void,
            name: u64,
            length: *mut usize,
        ) -> *const c_char,
    >,
    /// Optional. Fills in where a cell is in the user's program, until the cell has run twice.
    locate: Option<
        unsafe extern "C-unwind" fn(
            vm: *mut c_void,
            cell: *const icpatch_cell,
            source: *mut icpatch_source,
        ),
    >,
    /// Optional. Tells a VM that counts references that the cache has let `word` go. Each call of `holds` is
    /// followed by one of this: when the case is dropped, the site is freed, or the cache ends. In shared mode
    /// that is once every thread has passed a safepoint. It may free what nothing else can reach, and may
    /// invalidate, except during `icpatch_free`. It leaves finalizers for later.
    releases:
        Option<unsafe extern "C-unwind" fn(vm: *mut c_void, what: icpatch_reference, word: u64)>,
    /// Optional. Gives what objects with a map have, such as `{x, y}`, or null. It is copied at once, for
    /// `icpatch report`. The map can be an immediate's, or one that was offered.
    describe_map: Option<unsafe extern "C-unwind" fn(vm: *mut c_void, map: u64) -> *const c_char>,
}

// SAFETY: it starts with its size, and is otherwise numbers and pointers.
unsafe impl StartsWithSize for icpatch_host {}

/// It has both `lookup` and `perform`, or neither.
pub(super) struct Foreign {
    callbacks: icpatch_host,
    vm: *mut c_void,
    pub(super) layout: Layout,
}

// SAFETY: a cache leaves its thread only if C has said that the host is shared.
unsafe impl Send for Foreign {}
// SAFETY: likewise.
unsafe impl Sync for Foreign {}

/// Where `icpatch_found` leaves its case.
struct Found<'a> {
    lookup: &'a Lookup<'a>,
    case: Cell<Option<Case>>,
    host: &'a Foreign,
}

impl Foreign {
    pub(super) unsafe fn read(host: *const icpatch_host, vm: *mut c_void) -> Outcome<Self> {
        // SAFETY: C's promise.
        unsafe {
            let callbacks = read(host, "host")?;
            if callbacks.lookup.is_some() || callbacks.perform.is_some() {
                callback(callbacks.lookup, "lookup").and(callback(callbacks.perform, "perform"))?;
            }
            Ok(Self { callbacks, vm, layout: read_layout(callbacks.layout)? })
        }
    }

    pub(super) fn is_shared(&self) -> bool {
        self.callbacks.shared
    }

    /// Whether the host has the callbacks that a miss at a site of `kind` needs.
    #[inline(always)]
    pub(super) fn can_miss(&self, kind: Kind) -> bool {
        self.callbacks.perform.is_some() && (!kind.is_call() || self.callbacks.resolve.is_some())
    }

    pub(super) fn check_misses(&self, kind: Kind) -> Outcome {
        match self.callbacks.perform {
            _ if self.can_miss(kind) => Ok(()),
            None => Err(Failure::bad("a host with no `lookup` and `perform` can only try cells")),
            Some(_) => Err(Failure::bad("a call needs the host's `resolve`")),
        }
    }

    pub(super) unsafe fn read_case(&self, given: *const icpatch_case) -> Outcome<Case> {
        // SAFETY: C's promise.
        let case = unsafe { read(given, "case")?.convert() }?;
        // A cell that is only tried calls no accessor.
        let lacks_call = self.callbacks.call.is_none() && self.callbacks.perform.is_some();
        let is_accessor = matches!(case.action, Action::Accessor(_));
        refuse_if(is_accessor && lacks_call, "an accessor needs the host's `call`")?;
        Ok(case)
    }

    pub(super) fn locate(&self, cell: &InlineCell, name: Name, is_for_log: bool) -> CellSite {
        let mut source = icpatch_source::UNKNOWN;
        // SAFETY: C's promise.
        unsafe {
            if let Some(locate) = self.callbacks.locate {
                locate(self.vm, ptr::from_ref(cell).cast(), &raw mut source);
            }
            let position = source.position();
            CellSite { name, source: is_for_log.then(|| source.convert()), position }
        }
    }
}

fn registers(saved: Option<&SavedRegisters>) -> *const icpatch_registers {
    saved.map_or(ptr::null(), |it| ptr::from_ref(it).cast())
}

impl From<&Access<'_>> for icpatch_access {
    fn from(access: &Access<'_>) -> Self {
        Self {
            access_: ptr::from_ref(access).cast(),
            kind: access.kind().into(),
            line: access.position().line,
            column: access.position().column,
            receiver: access.receiver(),
            second: access.words()[1],
            name: access.key_word(),
            value: access.value().unwrap_or(0),
            registers: registers(access.registers()),
            is_cell: access.is_cell(),
        }
    }
}

// SAFETY: the header asks the same of C. Each callback is given what its type says. Those that a
// method needs are there: a site or a case that would need a missing one is refused.
unsafe impl<M: Mode> Host<M> for Foreign {
    const IS_FOREIGN: bool = true;

    fn lookup(&self, lookup: &Lookup<'_>) -> Case {
        let found = Found { lookup, case: Cell::new(None), host: self };
        let request = icpatch_lookup {
            kind: lookup.kind().into(),
            is_cell: lookup.is_cell(),
            is_index: lookup.key() == Key::Index,
            receiver: lookup.receiver(),
            second: lookup.words()[1],
            map: if lookup.kind().guard() == Guard::None { 0 } else { lookup.map().0 },
            name: if let Key::Name(name) = lookup.key() { name.0 } else { 0 },
            found_: ptr::from_ref(&found).cast(),
        };
        // SAFETY: see above.
        self.callbacks.lookup.inspect(|lookup| unsafe { lookup(self.vm, &request) });
        found.case.take().unwrap_or(Case::uncacheable(NO_CASE))
    }

    fn perform(&self, _: &Cache<Self, M>, access: &Access<'_>) -> u64 {
        // SAFETY: see above.
        self.callbacks.perform.map_or(0, |perform| unsafe { perform(self.vm, &access.into()) })
    }

    fn call(&self, _: &Cache<Self, M>, call: &Call<'_>) -> u64 {
        let accessor = icpatch_accessor {
            kind: call.kind().into(),
            accessor: call.accessor(),
            receiver: call.receiver(),
            value: call.value().unwrap_or(0),
            registers: registers(call.registers()),
        };
        // SAFETY: see above.
        self.callbacks.call.map_or(0, |call| unsafe { call(self.vm, &accessor) })
    }

    fn resolve(&self, _: &Cache<Self, M>, access: &Access<'_>) -> Target {
        let (mut callee, resolve) = (0, self.callbacks.resolve);
        // SAFETY: see above.
        let address = resolve.map_or(0, |it| unsafe { it(self.vm, &access.into(), &mut callee) });
        Target::new(address).with_callee(callee)
    }

    fn name(&self, Name(name): Name) -> String {
        let mut length = usize::MAX;
        // SAFETY: see above.
        let text = self.callbacks.name.and_then(|text_of| unsafe {
            match text_of(self.vm, name, &mut length) {
                start if start.is_null() || length == usize::MAX => text(start),
                start => {
                    Some(String::from_utf8_lossy(std::slice::from_raw_parts(start.cast(), length)))
                }
            }
        });
        text.map_or_else(|| format!("{name:#x}"), String::from)
    }

    fn describe_map(&self, Map(map): Map) -> Option<String> {
        // SAFETY: see above.
        unsafe { text(self.callbacks.describe_map?(self.vm, map)) }.map(String::from)
    }

    #[inline]
    fn write_barrier(&self, receiver: u64, value: u64) {
        if let Some(barrier) = self.callbacks.write_barrier {
            // SAFETY: see above.
            without_unwinding(|| unsafe { barrier(self.vm, receiver, value) });
        }
    }

    #[cfg(native)]
    fn has_write_barrier(&self) -> bool {
        self.callbacks.write_barrier.is_some()
    }

    /// `icpatch_found` has said so already.
    fn refused(&self, _: &Lookup<'_>, _: &Case, _: &'static str) {}

    fn holds(&self, site: SiteId, reference: Reference) {
        let (site, what, word) = (site.to_bits(), reference.into(), reference.word());
        // SAFETY: see above.
        self.callbacks.holds.inspect(|holds| unsafe { holds(self.vm, site, what, word) });
    }

    fn releases(&self, reference: Reference) {
        if let Some(releases) = self.callbacks.releases {
            // SAFETY: see above.
            without_unwinding(|| unsafe { releases(self.vm, reference.into(), reference.word()) });
        }
    }
}

unsafe fn read_lookup<'a>(lookup: *const icpatch_lookup) -> Outcome<&'a Found<'a>> {
    // SAFETY: C's promise.
    unsafe { reference(reference(lookup, "lookup")?.found_.cast(), "lookup->found_") }
}

/// Answers a lookup, from within the host's `lookup`. A case that such a site can never use is an error.
/// After an error the access goes uncached.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn icpatch_found(
    lookup: *const icpatch_lookup,
    found: *const icpatch_case,
) -> icpatch_status {
    // SAFETY: C's promise.
    status(|| unsafe {
        let slot = read_lookup(lookup)?;
        slot.case.set(Some(Case::uncacheable("`icpatch_found` refused the host's case")));
        let case = slot.host.read_case(found)?;
        let lowered = slot.lookup.miss.lower(&slot.host.layout, &case, true);
        slot.case.set(Some(case));
        if let Err(flaw @ Reason::InvalidCase(_)) = lowered { Err(flaw.into()) } else { Ok(()) }
    })
}

/// Gives the site that missed, from within the host's `lookup`. Ask for it if the case depends on where
/// the access is written, as for a private method. The case then serves this site alone.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn icpatch_lookup_site(
    lookup: *const icpatch_lookup,
    site: *mut u64,
) -> icpatch_status {
    // SAFETY: C's promise.
    status(|| unsafe {
        output(site, "site")?.write(read_lookup(lookup)?.lookup.site().to_bits());
        Ok(())
    })
}

/// Gives the site that missed, from within the host's `perform` or `resolve`. Ask for it before freeing its
/// cell, or moving any: in a cell's first run, the id would then name no site.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn icpatch_access_site(
    access: *const icpatch_access,
    site: *mut u64,
) -> icpatch_status {
    // SAFETY: C's promise.
    status(|| unsafe {
        let site = output(site, "site")?;
        let access: &Access<'_> =
            reference(reference(access, "access")?.access_.cast(), "access->access_")?;
        site.write(access.site().to_bits());
        Ok(())
    })
}

//! Installing, attaching and freeing functions.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;

use super::template::{icpatch_template, make_template, read_template};
use super::writer::{icpatch_writer, read_writer};
use crate::api::{Exclusive, Mode, Sites};
use crate::capi::argument::{StartsWithSize, callback, check_pointer, output, read, read_all};
use crate::capi::argument::{read_optional, slice, variant};
use crate::capi::cache::{Handle, either, handle, icpatch_cache, with_cache};
use crate::capi::miss::{icpatch_ticket, read_ticket, refusal};
use crate::capi::site::{icpatch_kind, icpatch_source, read_kind};
use crate::capi::status::{Outcome, icpatch_status, refuse_if, status, to_c};
use crate::case::{Name, Validity};
use crate::error::Error;
use crate::native::asm::Frame;
use crate::native::code::Function;
use crate::native::emit::Form;
use crate::site::{Position, SiteId};

/// A function's stack frame at its sites and calls, for unwinders.
#[derive(Clone, Copy)]
#[repr(C)]
pub enum icpatch_frame {
    /// A backtrace ends here, and no C++ exception passes.
    ICPATCH_FRAME_UNKNOWN,
    /// The return address is on top of the stack, and no callee-saved register has changed.
    ICPATCH_FRAME_LEAF,
    /// `push rbp; mov rbp, rsp` has run, and no other callee-saved register has changed.
    ICPATCH_FRAME_POINTER,
}
use icpatch_frame::*;

/// A site whose bytes the VM's assembler has copied.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct icpatch_site {
    size: usize,
    code_template: *const icpatch_template,
    /// Where its bytes start in the function, after any padding.
    offset: usize,
    /// A keyed site has none.
    name: u64,
    line: u32,
    column: u32,
    /// If it is not 0, the site misses by jumping to this offset in the function, with its operands
    /// as they were and its id in the first scratch register. That code calls `icpatch_miss` or
    /// `icpatch_offer`, and goes on after the site, or jumps to the target. An invalidation point must
    /// have one, where it finds every register as it was.
    slow_path: usize,
    /// If it is not 0, the offset of code that does the whole access with no cache, and goes on after
    /// the site, or jumps to the target. Once the site's misses stop teaching it anything, nearly all
    /// jump straight there. It excludes a slow path, and a shared cache.
    fallback: usize,
}

/// Says that the code from `offset` on is another function's, until the next such offset. Logs, profilers and
/// debuggers name it, and its sites, after `source`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct icpatch_function {
    size: usize,
    offset: usize,
    source: *const icpatch_source,
    /// As in `icpatch_code`. It counts from the start of all the bytes.
    entry: usize,
}

/// A function that the VM has assembled.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct icpatch_code {
    size: usize,
    bytes: *const u8,
    length: usize,
    sites: *const icpatch_site,
    site_count: usize,
    /// Optional.
    source: *const icpatch_source,
    frame: MaybeUninit<icpatch_frame>,
    /// Any other functions in the same bytes. They share its `frame`, and are freed with it.
    functions: *const icpatch_function,
    function_count: usize,
    /// An offset that every call passes, where gdb puts the function's breakpoint.
    entry: usize,
}

// SAFETY: each starts with its size, and is otherwise numbers and pointers.
unsafe impl StartsWithSize for icpatch_site {}
// SAFETY: likewise.
unsafe impl StartsWithSize for icpatch_code {}
// SAFETY: likewise.
unsafe impl StartsWithSize for icpatch_function {}

unsafe fn read_source(given: *const icpatch_source) -> Outcome<icpatch_source> {
    // SAFETY: C's promise.
    Ok(unsafe { read_optional(given, "source") }?.unwrap_or(icpatch_source::UNKNOWN))
}

impl icpatch_code {
    unsafe fn sites<M: Mode>(&self) -> Outcome<Sites<M>> {
        // SAFETY: C's promise, and that is the last frame.
        unsafe {
            let frame = match variant(self.frame, ICPATCH_FRAME_POINTER, "frame")? {
                ICPATCH_FRAME_UNKNOWN => Frame::Unknown,
                ICPATCH_FRAME_LEAF => Frame::Leaf,
                ICPATCH_FRAME_POINTER => Frame::Pointer,
            };
            let mut sites = Sites::new(read_source(self.source)?.convert()).frame(frame);
            for it in read_all(self.functions, self.function_count, "functions")? {
                sites.begin_function(it.offset, read_source(it.source)?.convert());
                sites.set_entry(it.entry.max(it.offset));
            }
            sites.set_entry(self.entry);
            for site in read_all(self.sites, self.site_count, "sites")? {
                let (template, position) =
                    (read_template(site.code_template)?, Position::new(site.line, site.column));
                let number = sites.add(site.offset, &template, Name(site.name), position);
                let clashes = site.fallback != 0 && (site.slow_path != 0 || M::SHARED);
                refuse_if(clashes, "a `fallback` excludes a `slow_path`, and a shared cache")?;
                match (site.slow_path, site.fallback) {
                    (0, 0) => {}
                    (offset, 0) => sites.set_slow_path(number, offset),
                    (_, offset) => sites.add_fallback(number, offset),
                }
            }
            Ok(sites)
        }
    }

    /// Refuses a length that no function has, before anything is copied.
    unsafe fn bytes<'a>(&self) -> Outcome<&'a [u8]> {
        let is_possible = (1..1 << 31).contains(&self.length);
        refuse_if(!is_possible, "the code's `length` is from 1 byte to under 2 GiB")?;
        // SAFETY: C's promise.
        unsafe { slice(self.bytes, self.length, "bytes") }
    }
}

/// Keeps the function that `add` makes, and gives its address, and its sites' ids unless `ids` is null.
unsafe fn keep(
    handle: &Handle,
    ids: *mut u64,
    add: impl FnOnce() -> Outcome<Function>,
) -> Outcome<usize> {
    if !ids.is_null() {
        check_pointer(ids, "site_ids")?;
    }
    let function = add()?;
    for (at, site) in function.sites().iter().enumerate().filter(|_| !ids.is_null()) {
        // SAFETY: C's promise.
        unsafe { ids.add(at).write(site.to_bits()) };
    }
    let address = function.address();
    handle.functions.with(|all| all.insert(address, function));
    Ok(address)
}

/// Copies position-independent code into the cache's executable memory, at a multiple of 16, and gives
/// its address. `site_ids` is null, or has room for the id of each site. An error leaves it as it was.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn icpatch_install(
    cache: *mut icpatch_cache,
    code: *const icpatch_code,
    address: *mut usize,
    site_ids: *mut u64,
) -> icpatch_status {
    // SAFETY: C's promise.
    status(|| unsafe {
        let (result, handle, code) =
            (output(address, "address")?, handle(cache)?, read(code, "code")?);
        let install = || Ok(either!(&handle.cache, |it| it.install(code.bytes()?, code.sites()?))?);
        result.write(keep(handle, site_ids, install)?);
        Ok(())
    })
}

/// Gives the number of bytes that `icpatch_attach` needs after the instructions of `code`. It does not
/// read `bytes` or `length`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn icpatch_tail_size(
    code: *const icpatch_code,
    tail_size: *mut usize,
) -> icpatch_status {
    // SAFETY: C's promise.
    status(|| unsafe {
        let result = output(tail_size, "tail_size")?;
        result.write(read(code, "code")?.sites::<Exclusive>()?.tail_size());
        Ok(())
    })
}

/// Attaches the sites of a function that stays in the VM's own executable memory, where `code->bytes`
/// is its address. Its `length` includes the tail, which the cache fills with miss code. Nothing runs
/// it meanwhile, and nothing else changes its sites or its tail. It stays mapped and readable until
/// `icpatch_free_code` succeeds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn icpatch_attach(
    cache: *mut icpatch_cache,
    code: *const icpatch_code,
    writer: *const icpatch_writer,
    site_ids: *mut u64,
) -> icpatch_status {
    // SAFETY: C's promise.
    status(|| unsafe {
        let (handle, code, writer) = (handle(cache)?, read(code, "code")?, read_writer(writer)?);
        let start = code.bytes()?.as_ptr() as usize;
        let is_taken = handle.functions.with(|all| all.contains_key(&start));
        refuse_if(is_taken, "the cache has a function at that address already")?;
        let range = start..start + code.length;
        let attach = || Ok(either!(&handle.cache, |it| it.attach(range, code.sites()?, writer))?);
        keep(handle, site_ids, attach).map(drop)
    })
}

/// Makes a C function that is one site and nothing else. It takes the receiver or the words, then any
/// key, then any value. A call passes all its arguments on. `source` and `site_id` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn icpatch_callable(
    cache: *mut icpatch_cache,
    kind: MaybeUninit<icpatch_kind>,
    name: u64,
    source: *const icpatch_source,
    address: *mut usize,
    site_id: *mut u64,
) -> icpatch_status {
    // SAFETY: C's promise.
    status(|| unsafe {
        let id = (!site_id.is_null()).then(|| output(site_id, "site_id").map(drop));
        let (result, handle) = (output(address, "address")?, handle(cache)?);
        id.transpose()?;
        let (form, source) = (Form::callable(read_kind(kind)?), read_source(source)?);
        let (position, source) = (source.position(), source.convert());
        let make = || {
            either!(&handle.cache, |cache| {
                Ok(cache.callable(&make_template(cache, form)?, Name(name), source, position)?)
            })
        };
        result.write(keep(handle, site_id, make)?);
        Ok(())
    })
}

/// Frees the function at `address`, and its sites, and drops every case that calls into it. No frame is
/// in it. In shared mode other threads may still be, if each leaves by its next safepoint.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn icpatch_free_code(
    cache: *mut icpatch_cache,
    address: usize,
) -> icpatch_status {
    // SAFETY: C's promise.
    status(|| unsafe {
        let handle = handle(cache)?;
        // Taken out first, since another thread may be given the address as soon as it is free.
        let function = handle.functions.with(|all| all.remove(&address)).ok_or(Error::Gone)?;
        let freed = either!(&handle.cache, |cache| cache.free(&function));
        Ok(freed.inspect_err(|_| _ = handle.functions.with(|all| all.insert(address, function)))?)
    })
}

/// Shows `take` the disassembly of the function at `address`, as it is now.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn icpatch_listing(
    cache: *mut icpatch_cache,
    address: usize,
    take: Option<unsafe extern "C-unwind" fn(context: *mut c_void, text: *const c_char)>,
    context: *mut c_void,
) -> icpatch_status {
    // SAFETY: C's promise.
    status(|| unsafe {
        let (handle, take) = (handle(cache)?, callback(take, "take")?);
        let function =
            handle.functions.with(|all| all.get(&address).cloned()).ok_or(Error::Gone)?;
        let listing = either!(&handle.cache, |cache| cache.listing(&function))?;
        take(context, to_c(&listing.to_string()).as_ptr());
        Ok(())
    })
}

/// Gives the two addresses that a call site's targets return to, for stack maps. For a tail call, or a
/// site that calls nothing, both are 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn icpatch_return_addresses(
    cache: *mut icpatch_cache,
    site: u64,
    after_hit: *mut usize,
    after_miss: *mut usize,
) -> icpatch_status {
    // SAFETY: C's promise.
    unsafe {
        let (hit, miss) = (output(after_hit, "after_hit"), output(after_miss, "after_miss"));
        with_cache!(cache, {
            let (hit, miss) = (hit?, miss?);
            let found = cache.return_addresses(SiteId::from_bits(site));
            found.map(|both| both.map(|[first, second]| (hit.write(first), miss.write(second))))
        })
    }
}

/// Gives the site that a frame is in, by the address that it returns to: either of the site's two, or that of a
/// miss. `end` is the address just after the site, where its function goes on. For any other address it gives
/// `ICPATCH_GONE`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn icpatch_site_returning_to(
    cache: *mut icpatch_cache,
    address: usize,
    site: *mut u64,
    end: *mut usize,
) -> icpatch_status {
    // SAFETY: C's promise.
    unsafe {
        let (site, end) = (output(site, "site"), output(end, "end"));
        with_cache!(cache, {
            let (site, end, found) = (site?, end?, cache.site_returning_to(address));
            found.map(|it| (site.write(it.id.to_bits()), end.write(it.end))).ok_or(Error::Gone)
        })
    }
}

/// Makes invalidation points do nothing until one of `validity` is invalidated. Take the ticket, check
/// that the facts still hold, and then arm. After `ICPATCH_STALE`, do all three again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn icpatch_arm(
    cache: *mut icpatch_cache,
    ticket: *const icpatch_ticket,
    points: *const u64,
    point_count: usize,
    validity: *const u64,
    validity_count: usize,
) -> icpatch_status {
    // SAFETY: C's promise. A `SiteId` and a `Validity` are transparent words.
    unsafe {
        with_cache!(cache, {
            let points: &[SiteId] = slice(points.cast(), point_count, "points")?;
            let words: &[Validity] = slice(validity.cast(), validity_count, "validity")?;
            cache.arm(read_ticket(ticket)?, points, words).map_err(|it| refusal(cache, points, it))
        })
    }
}

//! Checking what C passes.
//!
//! # Safety
//! Every function here, and every exported one, needs what `start.h` asks of C: a pointer is null,
//! or points to as much of its type as it is said to.

use std::borrow::Cow;
use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;
use std::path::PathBuf;

use super::status::{Failure, Outcome, refuse_if, status};

/// A struct that C fills. Its `size` is a check that the program's header matches this library.
///
/// # Safety
/// Its first field is that `usize`, and any of the others may be zero.
pub(super) unsafe trait StartsWithSize: Copy {}

/// For a count whose default is not zero, this says zero.
pub const ICPATCH_NONE: i32 = -1;

#[inline(always)]
pub(super) fn check_pointer<T>(pointer: *const T, what: &str) -> Outcome {
    if !pointer.is_null() && pointer.is_aligned() {
        return Ok(());
    }
    let problem = if pointer.is_null() { "null" } else { "not aligned" };
    Err(Failure::bad(format_args!("`{what}` is {problem}")))
}

#[inline(always)]
pub(super) unsafe fn reference<'a, T>(pointer: *const T, what: &str) -> Outcome<&'a T> {
    // SAFETY: C's promise.
    check_pointer(pointer, what).map(|()| unsafe { &*pointer })
}

/// Where a result is to go. It is zeroed, so call this for each output before anything can fail.
pub(super) unsafe fn output<'a, T>(pointer: *mut T, what: &str) -> Outcome<&'a mut MaybeUninit<T>> {
    check_pointer(pointer, what)?;
    // SAFETY: C's promise.
    unsafe {
        pointer.write_bytes(0, 1);
        Ok(&mut *pointer.cast())
    }
}

/// Frees a handle, unless it is null. A misaligned one leaves only a message.
pub(super) unsafe fn free<T>(handle: *mut T, what: &str) {
    if !handle.is_null() {
        // SAFETY: C's promise.
        status(|| check_pointer(handle, what).map(|()| drop(unsafe { Box::from_raw(handle) })));
    }
}

pub(super) fn callback<F>(function: Option<F>, what: &str) -> Outcome<F> {
    function.ok_or_else(|| Failure::bad(format_args!("`{what}` is null")))
}

fn check_array<T>(start: *const T, count: usize, what: &str) -> Outcome {
    check_pointer(start, what)?;
    let end = count.checked_mul(size_of::<T>()).filter(|&bytes| bytes <= isize::MAX as usize);
    let end = end.and_then(|bytes| start.addr().checked_add(bytes));
    end.map(drop).ok_or_else(|| Failure::bad(format_args!("`{what}` cannot have {count} items")))
}

pub(super) unsafe fn slice<'a, T>(start: *const T, count: usize, what: &str) -> Outcome<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    check_array(start, count, what)?;
    // SAFETY: C's promise.
    Ok(unsafe { std::slice::from_raw_parts(start, count) })
}

/// In a struct, a count that was left out looks like 0. So there an empty array is a null pointer.
fn check_count<T>(start: *const T, count: usize, what: &str) -> Outcome {
    let message =
        format_args!("`{what}` is set, but its count is 0; set the count, or make it null");
    refuse_if(count == 0 && !start.is_null(), message)
}

/// As [`slice`], for a pointer and a count that are fields of a struct.
pub(super) unsafe fn slice_field<'a, T>(
    start: *const T,
    count: usize,
    what: &str,
) -> Outcome<&'a [T]> {
    // SAFETY: C's promise.
    check_count(start, count, what).and_then(|()| unsafe { slice(start, count, what) })
}

/// Copies a struct. If its `size` is wrong, nothing else of it is read.
pub(super) unsafe fn read<T: StartsWithSize>(pointer: *const T, what: &str) -> Outcome<T> {
    check_pointer(pointer, what)?;
    // SAFETY: the struct starts with a `usize`, whichever header it is from.
    let size: usize = unsafe { pointer.cast::<usize>().read() };
    if size != size_of::<T>() {
        return Err(Failure::bad(format_args!(
            "the `size` of `{what}` is {size}, not {}; set it to the struct's size, or compile \
             against the header of this library, icpatch {}",
            size_of::<T>(),
            env!("CARGO_PKG_VERSION"),
        )));
    }
    // SAFETY: C promises as many bytes as `size` says, and that is a whole `T`.
    Ok(unsafe { pointer.read() })
}

pub(super) unsafe fn read_optional<T: StartsWithSize>(
    pointer: *const T,
    what: &str,
) -> Outcome<Option<T>> {
    // SAFETY: C's promise.
    (!pointer.is_null()).then(|| unsafe { read(pointer, what) }).transpose()
}

/// An array that is a field of a struct.
pub(super) unsafe fn read_all<T: StartsWithSize>(
    start: *const T,
    count: usize,
    what: &str,
) -> Outcome<Vec<T>> {
    check_count(start, count, what)?;
    if count == 0 {
        return Ok(Vec::new());
    }
    check_array(start, count, what)?;
    // SAFETY: C promises `count` items. Each is reached only if those before it had the right size.
    (0..count).map(|at| unsafe { read(start.add(at), what) }).collect()
}

/// # Safety
/// `E` is a C enum that counts from 0 to `last`, and `given` is some number.
#[inline(always)]
pub(super) unsafe fn variant<E: Copy>(given: MaybeUninit<E>, last: E, what: &str) -> Outcome<E> {
    const { assert!(size_of::<E>() == size_of::<u32>()) };
    // SAFETY: the caller's promise.
    unsafe {
        let [number, last] = [given.as_ptr(), &raw const last].map(|it| it.cast::<u32>().read());
        if number > last {
            return Err(Failure::bad(format_args!("`{what}` cannot be {number}")));
        }
        Ok(given.assume_init())
    }
}

/// Leaves `count` at its default if 0 is `given`.
pub(super) fn set_count<T: TryFrom<i32>>(count: &mut T, given: i32, what: &str) -> Outcome {
    if given != 0 {
        let number = T::try_from(if given == ICPATCH_NONE { 0 } else { given });
        *count = number.map_err(|_| Failure::bad(format_args!("`{what}` cannot be {given}")))?;
    }
    Ok(())
}

pub(super) unsafe fn text<'a>(pointer: *const c_char) -> Option<Cow<'a, str>> {
    // SAFETY: C's promise.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_string_lossy())
}

pub(super) unsafe fn path(pointer: *const c_char) -> Option<PathBuf> {
    // SAFETY: C's promise.
    let name = (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) })?;
    #[cfg(unix)]
    let name: &std::ffi::OsStr = std::os::unix::ffi::OsStrExt::from_bytes(name.to_bytes());
    #[cfg(not(unix))]
    let name: String = name.to_string_lossy().into_owned();
    Some(name.into())
}

//! Finds the memory that holds a program's static variables, which is never freed.

use std::ops::Range;

/// The writable segments of the program and of each library that it has loaded.
#[cfg(target_os = "linux")]
pub(crate) fn static_memory() -> Vec<Range<usize>> {
    use libc::{PF_W, PT_LOAD, c_int, c_void, dl_phdr_info};

    unsafe extern "C" fn add(file: *mut dl_phdr_info, _: usize, found: *mut c_void) -> c_int {
        // SAFETY: the loader describes one file, and passes on the pointer that it was given below.
        let (file, found) = unsafe { (&*file, &mut *found.cast::<Vec<Range<usize>>>()) };
        for number in 0..file.dlpi_phnum.into() {
            // SAFETY: the file has that many headers.
            let segment = unsafe { &*file.dlpi_phdr.add(number) };
            if segment.p_type == PT_LOAD && segment.p_flags & PF_W != 0 {
                let start = file.dlpi_addr.wrapping_add(segment.p_vaddr) as usize;
                found.push(start..start + segment.p_memsz as usize);
            }
        }
        0
    }

    // A child would inherit the loader's lock, held.
    let _no_fork = super::fork::enter();
    let mut found: Vec<Range<usize>> = Vec::new();
    // SAFETY: `add` takes a pointer to such a vector, and does not keep it.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut found).cast()) };
    found
}

/// Other systems are not asked.
#[cfg(not(target_os = "linux"))]
pub(crate) fn static_memory() -> Vec<Range<usize>> {
    Vec::new()
}

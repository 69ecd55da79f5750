//! Watching this process: its mappings.

use std::ops::Range;

use region::Protection;

/// Each mapping's addresses and permissions, such as `r-xp`.
pub fn mappings() -> Vec<(Range<usize>, String)> {
    let parse = |line: &str| {
        let mut words = line.split(['-', ' ']).map(|word| usize::from_str_radix(word, 16).unwrap());
        let range = words.next().unwrap()..words.next().unwrap();
        (range, line.split(' ').nth(1).unwrap().to_owned())
    };
    std::fs::read_to_string("/proc/self/maps").unwrap().lines().map(parse).collect()
}

/// Changes a byte of code behind the cache's back, as a debugger does, and gives the old one.
///
/// # Safety
/// `address` is in code that this test owns, and that is not running.
pub unsafe fn overwrite(address: usize, byte: u8) -> u8 {
    let at = address as *mut u8;
    // SAFETY: the caller's promise.
    unsafe {
        region::protect(at, 1, Protection::READ_WRITE).unwrap();
        let old = at.replace(byte);
        region::protect(at, 1, Protection::READ_EXECUTE).unwrap();
        old
    }
}

//! This process's mappings, as a debugger sees them.

use std::ops::Range;

use region::Protection;

#[derive(Debug, PartialEq, Eq)]
pub struct Mapping {
    pub range: Range<usize>,
    /// Such as `r-xp`.
    pub mode: String,
    pub inode: u64,
    /// Empty if the mapping is anonymous.
    pub name: String,
}

pub fn mappings() -> Vec<Mapping> {
    let parse = |line: &str| {
        let columns: Vec<&str> = line.splitn(6, ' ').collect();
        let (start, end) = columns[0].split_once('-').unwrap();
        let [start, end] = [start, end].map(|hex| usize::from_str_radix(hex, 16).unwrap());
        let (mode, inode) = (columns[1].into(), columns[4].parse().unwrap());
        let name = columns.get(5).map_or("", |name| name.trim_start()).into();
        Mapping { range: start..end, mode, inode, name }
    };
    std::fs::read_to_string("/proc/self/maps").unwrap().lines().map(parse).collect()
}

/// Pages that are mapped twice count twice.
pub fn resident_bytes() -> usize {
    let sizes = std::fs::read_to_string("/proc/self/statm").unwrap();
    sizes.split(' ').nth(1).unwrap().parse::<usize>().unwrap() * region::page::size()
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

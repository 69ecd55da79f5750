//! The seam to the operating system. Every system call is in one file for each system.

pub(crate) mod fork;
mod linux;

pub(crate) use linux::*;

//! System calls that fail: no panic, signal, leak or wrong value follows, and the cause is told.

#[path = "../hosts/child.rs"]
mod child;
mod each_call;
mod halfway;
mod interpose;
#[path = "../hosts/restrict.rs"]
#[allow(dead_code, reason = "only MDWE is needed")]
mod restrict;
#[path = "../threads/vm.rs"]
mod vm;

/// How the library words the failure of `call`.
fn cause(call: &str) -> String {
    format!("{call}: {}", std::io::Error::from_raw_os_error(interpose::ERRNO))
}

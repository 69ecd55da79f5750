//! System calls that fail: no panic, signal, leak or wrong value follows, and the cause is told.

mod batches;
mod each_call;
mod footprint;
mod halfway;
mod interpose;

/// How the library words the failure of `call`.
fn cause(call: &str) -> String {
    format!("{call}: {}", std::io::Error::from_raw_os_error(interpose::ERRNO))
}

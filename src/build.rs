//! Names the target, and sets three `cfg`s.
//!
//! - `native`: there is machine code, and `--cfg icpatch_no_native` does not leave it out.
//! - `forks`: there are processes that `fork`, and signals that a write can raise.
//! - `optimised`: this is a release build. Large functions are forced inline only then, since
//!   otherwise each copy's locals would have stack slots of their own.

use std::env;

/// Systems that Rust counts as Unix, but that have no `fork`.
const UNIX_WITHOUT_FORK: [&str; 10] = [
    "emscripten",
    "espidf",
    "fuchsia",
    "horizon",
    "l4re",
    "nuttx",
    "qurt",
    "rtems",
    "vita",
    "vxworks",
];

fn main() {
    // With no such line, a change to any file of the package would run this again.
    println!("cargo::rerun-if-env-changed=TARGET");
    println!("cargo::rustc-check-cfg=cfg(native, forks, optimised)");
    println!("cargo::rustc-env=ICPATCH_TARGET={}", env::var("TARGET").unwrap_or_default());
    let cfg = |name: &str| env::var(format!("CARGO_CFG_{name}")).ok();
    let [arch, os, width] =
        ["TARGET_ARCH", "TARGET_OS", "TARGET_POINTER_WIDTH"].map(|it| cfg(it).unwrap_or_default());
    if [&arch, &os, &width] == ["x86_64", "linux", "64"] && cfg("ICPATCH_NO_NATIVE").is_none() {
        println!("cargo::rustc-cfg=native");
        // So that gdb finds its interface in the program, even when that is stripped.
        if env::var_os("CARGO_FEATURE_CLI").is_some() {
            println!("cargo::rustc-link-arg-bins=-Wl,--export-dynamic-symbol=__jit_debug_*");
        }
    }
    if env::var("OPT_LEVEL").is_ok_and(|it| it != "0") && cfg("DEBUG_ASSERTIONS").is_none() {
        println!("cargo::rustc-cfg=optimised");
    }
    if cfg("UNIX").is_some() && !UNIX_WITHOUT_FORK.contains(&&*os) {
        println!("cargo::rustc-cfg=forks");
    }
}

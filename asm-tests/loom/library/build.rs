//! What stands in for `src/build.rs`. It sets no `cfg`, so only the portable part is built.

fn main() {
    println!("cargo::rerun-if-env-changed=TARGET");
    println!(
        r#"cargo::rustc-check-cfg=cfg(native, forks, optimised, feature, values("capi", "tracing", none()))"#
    );
    println!("cargo::rustc-env=ICPATCH_TARGET=loom");
}

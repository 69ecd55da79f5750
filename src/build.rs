//! Sets `cfg(native)` where there is machine code, unless `--cfg icpatch_no_native` leaves it out.

fn main() {
    println!("cargo::rerun-if-changed=src/build.rs\ncargo::rustc-check-cfg=cfg(native)");
    let cfg = |name: &str| std::env::var(format!("CARGO_CFG_{name}")).ok();
    let target = ["TARGET_ARCH", "TARGET_OS", "TARGET_POINTER_WIDTH"].map(cfg);
    let is_supported = target == ["x86_64", "linux", "64"].map(|it| Some(it.to_owned()));
    if is_supported && cfg("ICPATCH_NO_NATIVE").is_none() {
        println!("cargo::rustc-cfg=native");
    }
}

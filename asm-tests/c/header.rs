//! The header is what cbindgen makes of the source, and suits other builds than the tests' own.

use std::fs;
use std::path::Path;

use crate::compiler::{compile, succeed};

/// `UPDATE_EXPECT=1 cargo test --test c header` writes it afresh.
#[test]
fn the_header_is_up_to_date() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/capi");
    let generate = |module| {
        let config = cbindgen::Config::from_file(folder.join("cbindgen.toml")).unwrap();
        let builder = cbindgen::Builder::new().with_config(config).with_src(folder.join(module));
        let mut text = Vec::new();
        builder.generate().unwrap().write(&mut text);
        String::from_utf8(text).unwrap()
    };
    let [start, hits] =
        ["start.h", "hits.h"].map(|it| fs::read_to_string(folder.join(it)).unwrap());
    // One `#ifdef` for all of it, where cbindgen would give one to each variant.
    let native = generate("native/mod.rs");
    let native =
        format!("#ifdef ICPATCH_MACHINE_CODE\n\n{native}\n#endif // ICPATCH_MACHINE_CODE\n");
    let header = [start, generate("mod.rs"), native, hits].join("\n");
    expect_test::expect_file![folder.join("icpatch.h")].assert_eq(&header);
}

#[test]
#[ignore = "needs clang"]
fn a_cell_is_aligned_on_32_bit_x86() {
    let flags = ["--target=i686-linux-gnu", "-ffreestanding", "-S", "-o-"];
    succeed(compile("clang", "portable.c").args(flags));
}

#[test]
#[ignore = "needs gcc and clang"]
fn an_access_takes_little_stack_without_optimisation() {
    for compiler in ["gcc", "clang"] {
        succeed(compile(compiler, "portable.c").args(["-Wframe-larger-than=1024", "-S", "-o-"]));
    }
}

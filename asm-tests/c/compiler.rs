//! Building the C programs in this folder against the static library, with sanitizers.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;

use tempfile::TempDir;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const WARNINGS: [&str; 4] = ["-Wall", "-Wextra", "-pedantic", "-Werror"];
const SANITIZERS: [&str; 2] = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"];

/// A debug build, so that its assertions are on.
static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("c/library");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["rustc", "--lib", "--no-default-features", "--features", "capi"]);
    succeed(
        cargo.args(["--crate-type", "staticlib", "--target-dir"]).arg(&target).current_dir(ROOT),
    );
    target.join("debug/libicpatch.a")
});

pub fn succeed(command: &mut Command) -> Output {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}: {}\n{errors}", output.status);
    output
}

/// Runs `compiler` on a file of this folder, as C99 or as C++17.
pub fn compile(compiler: &str, source: &str) -> Command {
    let mut command = Command::new(compiler);
    command.arg(if source.ends_with(".c") { "-std=c99" } else { "-std=c++17" }).args(WARNINGS);
    command.arg(format!("-I{ROOT}/src/capi")).arg(format!("{ROOT}/asm-tests/c/{source}"));
    command
}

/// An executable, in the folder in which it runs.
pub struct Program(TempDir);

impl Program {
    pub fn build(sources: &[&str], flags: &[&str]) -> Self {
        let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let mut link = Command::new("g++");
        for source in sources {
            let object = folder.path().join(source).with_extension("o");
            let mut gcc = compile("gcc", source);
            gcc.args(SANITIZERS).args(flags).args(["-g1", "-fexceptions", "-c", "-o"]);
            succeed(gcc.arg(&object));
            link.arg(object);
        }
        link.arg(&*LIBRARY).args(SANITIZERS).args(flags);
        link.args(["-Wl,--gc-sections", "-ldl", "-lpthread", "-o", "program"]);
        succeed(link.current_dir(&folder));
        Self(folder)
    }

    pub fn folder(&self) -> &Path {
        self.0.path()
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(self.folder().join("program"));
        command.current_dir(self.folder());
        command
    }

    /// The program asserts for itself, and the sanitizers look for leaks as it ends.
    pub fn run(&self) -> Output {
        succeed(&mut self.command())
    }
}

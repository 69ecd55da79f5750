//! The flags that tell profilers and debuggers about the code.

use std::path::PathBuf;

#[derive(clap::Args)]
#[command(next_help_heading = "Profilers and debuggers")]
pub struct Profilers {
    /// Name the code in /tmp/perf-PID.map (perf cannot use that with --memory dual)
    #[arg(long)]
    perf_map: bool,
    /// Describe the code in jit-PID.dump, here or in DIR, for samply or `perf inject --jit`
    #[arg(long, value_name = "DIR")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = ".")]
    jitdump: Option<PathBuf>,
    /// Register the code with gdb
    #[arg(long)]
    gdb: bool,
}

impl Profilers {
    pub fn are_wanted(&self) -> bool {
        self.perf_map || self.jitdump.is_some() || self.gdb
    }

    #[cfg(native)]
    pub fn symbols(&self) -> icpatch::symbols::Symbols {
        let mut symbols = icpatch::symbols::Symbols::new();
        if self.perf_map {
            symbols = symbols.perf_map();
        }
        if let Some(directory) = &self.jitdump {
            symbols = symbols.jitdump(directory);
        }
        if self.gdb { symbols.gdb() } else { symbols }
    }
}

//! Times each of the programs in each mode and under node, as whole processes, taking turns.
//!
//! `cargo bench -p minijs --bench modes [-- NAME...]` runs the programs whose names are given, or all.
//! Those in `hostile` are timed only with patching and with no caches.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

const MINIJS: &str = env!("CARGO_BIN_EXE_minijs");
const RUNS: usize = 5;
/// Those scripts are short, and so noisy.
const HOSTILE_RUNS: usize = 31;

/// A name and a command. The others are compared with the first.
type Runner = (&'static str, &'static [&'static str]);

const RUNNERS: [Runner; 6] = [
    ("patch", &[MINIJS, "--ic", "patch"]),
    ("data", &[MINIJS, "--ic", "data"]),
    ("off", &[MINIJS, "--ic", "off"]),
    ("node_jitless", &["node", "--jitless"]),
    ("node_baseline", &["node", "--no-opt", "--always-sparkplug"]),
    ("node", &["node"]),
];

fn seconds(command: &[&str], program: &Path) -> Result<f64> {
    let expected = fs::read(program.with_extension("out"))?;
    let start = Instant::now();
    let output = Command::new(command[0]).args(&command[1..]).arg(program).output();
    let elapsed = start.elapsed();
    let output = output.with_context(|| format!("cannot run {}", command[0]))?;
    ensure!(
        output.status.success() && output.stdout == expected,
        "{command:?} gave the wrong output for {}\n{}",
        program.display(),
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(elapsed.as_secs_f64())
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

/// The name and the path of each script in `folder` that is wanted.
fn scripts(folder: &str, wanted: &[String]) -> Result<Vec<(String, PathBuf)>> {
    let mut programs: Vec<(String, PathBuf)> = Vec::new();
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder))? {
        let entry = entry?;
        if let Some(name) = entry.file_name().to_string_lossy().strip_suffix(".js")
            && (wanted.is_empty() || wanted.iter().any(|word| word == name))
        {
            programs.push((name.to_owned(), entry.path()));
        }
    }
    programs.sort();
    Ok(programs)
}

fn main() -> Result<()> {
    let wanted: Vec<String> = env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let (programs, hostile) = (scripts("programs", &wanted)?, scripts("hostile", &wanted)?);
    ensure!(programs.len() + hostile.len() > 0, "no program is called {wanted:?}");
    for (name, script) in hostile {
        let ratio = |_| Ok(seconds(RUNNERS[0].1, &script)? / seconds(RUNNERS[2].1, &script)?);
        let ratios: Vec<f64> = (0..HOSTILE_RUNS).map(ratio).collect::<Result<_>>()?;
        println!("{name}_vs_off {:.2}", median(ratios));
    }
    if programs.is_empty() { Ok(()) } else { compare(&programs) }
}

fn compare(programs: &[(String, PathBuf)]) -> Result<()> {
    let mut runners: Vec<Runner> = RUNNERS.to_vec();
    if Command::new("node").arg("--version").output().is_err() {
        eprintln!("node is not installed, so its columns are left out");
        runners.retain(|(_, command)| command[0] == MINIJS);
    }
    let titles: String = runners.iter().map(|(name, _)| format!("{name:>15}")).collect();
    println!("median seconds of {RUNS} runs\n{:12}{titles}", "");
    let mut log_ratios: Vec<f64> = vec![0.0; runners.len()];
    for (name, program) in programs {
        let mut times: Vec<Vec<f64>> = vec![Vec::new(); runners.len()];
        for _ in 0..RUNS {
            for (times, (_, command)) in times.iter_mut().zip(&runners) {
                times.push(seconds(command, program)?);
            }
        }
        let medians: Vec<f64> = times.into_iter().map(median).collect();
        let columns: String = medians.iter().map(|time| format!("{time:15.3}")).collect();
        println!("{name:12}{columns}");
        log_ratios
            .iter_mut()
            .zip(&medians)
            .for_each(|(sum, time)| *sum += (time / medians[0]).ln());
    }
    println!("\ngeometric means of each time over that of patch");
    for ((name, _), sum) in runners.iter().zip(log_ratios).skip(1) {
        println!("minijs_speedup_vs_{name} {:.2}", (sum / programs.len() as f64).exp());
    }
    Ok(())
}

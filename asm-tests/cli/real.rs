//! Real JSON from cargo, and seeded JSON of many shapes, with jq as the judge.

use test_support::{piped, run};

use crate::support::{ENGINES, load};

fn cargo_metadata() -> String {
    // Without `--no-deps`, cargo would want the sources of other platforms' dependencies too.
    let mut cargo = piped(env!("CARGO"), &["metadata", "--format-version", "1", "--no-deps"]);
    let run = run(cargo.current_dir(env!("CARGO_MANIFEST_DIR")), "");
    assert_eq!(run.code, Some(0), "{}", run.stderr);
    run.stdout
}

#[test]
fn cargo_metadata_is_read_and_traced() {
    let run = load(".packages[].name", &["--trace-ic", "--repeat", "2"], cargo_metadata());
    assert_eq!(run.code, Some(0));
    assert_eq!(run.stdout.lines().filter(|&line| line == r#""icpatch""#).count(), 1);
    assert!(run.stderr.contains("[LoadIC : inline patch name]\n"), "{}", run.stderr);
}

/// Compares each engine with jq, which is told to forgive what we forgive.
fn assert_agrees_with_jq(steps: &[&str], input: &str) {
    let forgiving = steps.iter().map(|&step| match step {
        "[]" => ".[]?".to_owned(),
        name => format!("(if type == \"object\" then {name} else null end)"),
    });
    let program: String = forgiving.collect::<Vec<_>>().join(" | ");
    let expected: String = run(&mut piped("jq", &["-c", &program]), input).output();
    assert!(expected.lines().any(|line| line != "null"), "{program} finds nothing to compare");
    let path: String = steps.concat();
    let path: String = if path.starts_with('.') { path } else { format!(".{path}") };
    for flags in ENGINES {
        assert!(load(&path, flags, input).output() == expected, "{path} with {flags:?}");
    }
}

#[test]
#[ignore = "needs jq"]
fn results_are_those_of_jq_on_cargo_metadata() {
    let input: String = cargo_metadata();
    for steps in [
        &["[]"][..],
        &["[]", "[]", "[]"],
        &[".packages", "[]", ".name"],
        &[".packages", "[]", ".rust_version"],
        &[".packages", "[]", ".dependencies", "[]", ".features", "[]"],
        &[".packages", "[]", ".targets", "[]", r#"."required-features""#],
        &[".packages", "[]", "[]", "[]", ".name"],
    ] {
        assert_agrees_with_jq(steps, &input);
    }
}

/// A value of at most `depth` levels. `below(n)` gives a number below `n`.
fn random_value(depth: u32, below: &mut impl FnMut(u64) -> u64) -> String {
    let kind: u64 = if depth == 0 { below(2) } else { below(7) };
    let mut members = |key: fn(u64) -> String| -> String {
        let count: u64 = if depth == 1 && below(20) == 0 { 400 } else { below(14) };
        let members = (0..count).map(|_| key(below(count + 2)) + &random_value(depth - 1, below));
        members.collect::<Vec<_>>().join(",")
    };
    match kind {
        0 => below(1 << 40).to_string(),
        1 => ["null", "true", "-1.5", r#""é\n\ud83d\ude00""#][below(4) as usize].to_owned(),
        2 => format!("[{}]", members(|_| String::new())),
        _ => format!("{{{}}}", members(|key| format!("\"k{key}\":"))),
    }
}

#[test]
#[ignore = "needs jq"]
fn results_are_those_of_jq_on_many_shapes() {
    let mut state: u64 = 2010;
    let mut below = |limit: u64| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 20) % limit
    };
    let input: String = (0..200).map(|_| random_value(3, &mut below) + "\n").collect();
    for steps in [&[".k0"][..], &[".k1", ".k9"], &["[]", ".k2", "[]"], &["[]", "[]", ".k12"]] {
        assert_agrees_with_jq(steps, &input);
    }
}

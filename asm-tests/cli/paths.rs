//! What a PATH means, under every engine.

use crate::support::{assert_loads, load, numbered_object};

#[test]
fn names_load_properties() {
    let input = r#"{"a":{"b":1},"a b":{"c":2},"_x9":3,"größe":4,"q\"\n":5,"[]":6}"#;
    for (path, result) in [
        (".a", r#"{"b":1}"#),
        (".a.b", "1"),
        (r#" ."a" .b "#, "1"),
        (r#"."a b".c"#, "2"),
        ("._x9", "3"),
        (".größe", "4"),
        (r#"."gr\u00f6ße""#, "4"),
        (r#"."q\"\n""#, "5"),
        (r#"."[]""#, "6"),
    ] {
        assert_loads(path, input, &[result]);
    }
}

#[test]
fn a_dot_alone_gives_each_record() {
    assert_loads(".", "1 [2]\n{}", &["1", "[2]", "{}"]);
}

#[test]
fn brackets_run_over_elements_and_values() {
    assert_loads(".[]", r#"[1,2] {"b":3,"a":4} [] {} [[5]]"#, &["1", "2", "3", "4", "[5]"]);
    let input = r#"{"a":[[1,2],[],7,{"x":3},[4]]} {"a":{"k":[5]}}"#;
    assert_loads(".a[][]", input, &["1", "2", "3", "4", "5"]);
    assert_loads(".a.[].[ ]", input, &["1", "2", "3", "4", "5"]);
    assert_loads(".a[].x", input, &["null", "null", "null", "3", "null", "null"]);
}

#[test]
fn brackets_reach_fields_wherever_they_are_kept() {
    for length in [7, 8, 9, 10, 129] {
        let numbers: Vec<String> = (0..length).map(|number| number.to_string()).collect();
        let numbers: Vec<&str> = numbers.iter().map(String::as_str).collect();
        let input = format!("[{}] {}", numbers.join(","), numbered_object(length));
        assert_loads(".[]", &input, &numbers.repeat(2));
    }
}

#[test]
fn brackets_on_anything_else_give_nothing() {
    assert_loads(".[]", r#"null true false 1 1.5 "text""#, &[]);
    assert_loads(".missing[]", "{}", &[]);
}

#[test]
fn a_missing_property_or_a_receiver_that_is_no_object_gives_null() {
    let input: String = r#"{} {"b":1} null true 1 1.5 "a" ["a"] "#.repeat(3);
    assert_loads(".a", &input, &["null"; 24]);
    assert_loads(".a.b.c", &input, &["null"; 24]);
}

#[test]
fn a_bad_path_gets_its_position() {
    for (path, column) in [
        ("", 1),
        ("a", 1),
        ("[]", 1),
        ("..", 2),
        (".a.", 4),
        (". a", 2),
        (".1", 2),
        (".a-b", 3),
        (".é|.b", 3),
        (".a[0]", 4),
        (".a[", 4),
        (".a]", 3),
        (".[]a", 4),
        (".\"a", 4),
        (r#"."a\q""#, 5),
    ] {
        let error: String = load(path, &[], "{}").wrong_arguments();
        assert!(error.contains(&format!("bad PATH: line 1, column {column}: ")), "{path}: {error}");
    }
}

#[test]
fn a_file_in_place_of_the_path_is_told_that_the_path_comes_first() {
    for file in ["orders.jsonl", "./orders.json", "Cargo.toml"] {
        let error: String = load(file, &[], "{}").wrong_arguments();
        assert!(error.contains("PATH to load comes first") && error.contains(file), "{error}");
    }
}

#[test]
fn a_path_may_be_as_long_as_an_argument_can_be() {
    // A command line on Windows has at most 32,767 characters.
    let [names, loops] = if cfg!(windows) { [16_000; 2] } else { [20_000, 60_000] };
    assert_loads(&".a".repeat(names), r#"{"a":{"a":1}} {"a":2}"#, &["null", "null"]);
    assert_loads(&format!(".{}", "[]".repeat(loops)), "[[[1]],[2]]", &[]);
}

#[test]
fn a_name_that_meets_only_arrays_gets_a_warning_with_the_path_that_works() {
    for (path, input, mended, results) in [
        (".id", r#"[{"id":1},{"id":2}]"#, ".[].id", "1\n2\n"),
        (".a.b", r#"{"a":[[{"b":3}]]}"#, ".a[][].b", "3\n"),
        (r#"."a b\u001b""#, r#"[{"a b\u001b":4}]"#, r#".[]."a b\u001b""#, "4\n"),
    ] {
        let warned = load(path, &[], input).ok();
        assert_eq!(warned.stdout, "null\n");
        let is_told = warned.stderr.contains("meets an array");
        assert!(is_told && warned.stderr.ends_with(&format!("'{mended}'\n")), "{}", warned.stderr);
        assert_eq!(load(mended, &[], input).output(), results);
    }
    assert_eq!(load(".id", &[], r#"[1] {"id":2}"#).output(), "null\n2\n");
    assert_eq!(load(".id", &[], r#"[1] {}"#).output(), "null\nnull\n");
}

//! Reading and printing JSON.

use crate::support::{assert_loads, load, numbered_object};

fn echo(input: impl AsRef<[u8]>) -> String {
    load(".", &[], input).output()
}

#[track_caller]
fn assert_refused(input: impl AsRef<[u8]>, message: &str) {
    let error: String = load(".", &[], input).error();
    assert!(error.contains(message), "wanted {message:?} in {error:?}");
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

#[test]
fn numbers_print_as_they_were_written() {
    let long: String = "1234567890".repeat(10);
    let numbers = format!(
        "0 -0 -0.0 7 -7 2147483647 2147483648 -2147483648 -2147483649 9007199254740993 \
         18446744073709551616 1e400 -1E-400 1.0 1.10e+02 {long} -{long}.{long}"
    );
    assert_eq!(echo(&numbers), numbers.replace(' ', "\n") + "\n");
}

#[test]
fn values_print_compactly_in_key_order() {
    let input =
        "{ \"b\" : [ 1 , { } , [ ] , true ] ,\n\t\"a\" : { \"z\" : null , \"y\" : false } }";
    assert_eq!(echo(input), "{\"b\":[1,{},[],true],\"a\":{\"z\":null,\"y\":false}}\n");
    for keys in [7, 8, 9, 128, 129] {
        assert_eq!(echo(numbered_object(keys)), numbered_object(keys) + "\n");
    }
}

#[test]
fn a_duplicate_key_keeps_its_first_place_and_its_last_value() {
    let input = r#"{"a":1,"b":2,"a":3,"c":4,"\u0061":5,"b":6} {"a":7,"b":8,"c":9} {"a":1,"a":2}"#;
    assert_loads(".", input, &[r#"{"a":5,"b":6,"c":4}"#, r#"{"a":7,"b":8,"c":9}"#, r#"{"a":2}"#]);
    let wide: String = numbered_object(300).replace('}', r#","k200":"last"}"#);
    assert_loads(".k200", &wide, &[r#""last""#]);
}

#[test]
fn escapes_are_decoded_and_control_codes_never_print_raw() {
    assert_eq!(echo(r#""\u00e9\/\u0041\uD83D\ude00 é😀£한""#), "\"é/A😀 é😀£한\"\n");
    let escapes = r#""\"\\\b\f\n\r\t\u0000\u001b\u007f\u009b""#;
    assert_eq!(echo(escapes).trim_end(), escapes);
    assert_eq!(echo("\"\x7f\u{9b}\""), "\"\\u007f\\u009b\"\n");
}

#[test]
fn lone_surrogates_survive_in_strings_and_keys() {
    let halves = r#"["\ud800","\udfff","\udc00\ud800","\ud83dx\ude00","\ud800\n"]"#;
    assert_eq!(echo(halves).trim_end(), halves);
    assert_eq!(echo(r#""\ud800\ud83d\ude00""#), "\"\\ud800😀\"\n");
    assert_loads(r#"."\ud800""#, r#"{"\ud800":1,"\ud801":2,"\ufffd":3}"#, &["1"]);
}

#[test]
fn no_key_is_special() {
    for key in ["", "$serde_json::private::Number", "$serde_json::private::RawValue", "__proto__"] {
        let object = format!(r#"{{"{key}":"12"}}"#);
        assert_eq!(echo(&object).trim_end(), object);
        assert_loads(&format!(".\"{key}\""), &object, &[r#""12""#]);
    }
}

#[test]
fn encodings_and_line_ends_make_no_difference() {
    let text = "{\"é\":\"😀\"}\r\n\r\n  \n[1,\r\n2]\r3";
    let marked = format!("\u{feff}{text}");
    let printed = "{\"é\":\"😀\"}\n[1,2]\n3\n";
    for text in [text, &marked] {
        assert_eq!(echo(text), printed);
        assert_eq!(echo(utf16(text, u16::to_le_bytes)), printed);
        assert_eq!(echo(utf16(text, u16::to_be_bytes)), printed);
    }
    assert_eq!(echo(format!("{marked}\n{marked}")), printed.repeat(2));
}

#[test]
fn empty_input_prints_nothing() {
    for input in [&b""[..], b"\n", b" \r\n\t", b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff"] {
        assert_eq!(echo(input), "");
    }
}

#[test]
fn broken_json_gets_its_line_and_column() {
    for (input, message) in [
        ("{\"a\":1}\n{\"a\":}\n", "line 2, column 6: expected a value, found `}`"),
        ("[1,]", "line 1, column 3: JSON allows no comma before `]`"),
        ("{\"a\":1,\n}", "line 1, column 7: JSON allows no comma before `}`"),
        ("[1, // one\n2]", "line 1, column 5: found `/`, but JSON has no comments"),
        ("```json", "line 1, column 1: expected a value, found a backquote"),
        ("{'a':1}", "line 1, column 2: expected a key in double quotes, found `'`"),
        ("{\"a\" 1}", "line 1, column 6: expected `:`"),
        ("[1 2]", "line 1, column 4: expected `,` or `]`"),
        ("{\"a\":1]", "line 1, column 7: expected `,` or `}`"),
        ("[1,\n", "line 2, column 1: expected a value, found the end of the input"),
        ("{}}", "line 1, column 3: expected a value"),
        ("\"abc\n\"", "line 1, column 5: expected a closing `\"`, found the end of the line"),
        ("\"a\tb\"", "line 1, column 3: in a string, write \\u0009 as an escape"),
        (r#""\x""#, "line 1, column 3: expected one of"),
        (r#""\u12g4""#, "line 1, column 6: expected a hex digit"),
        ("012", "line 1, column 2: a number cannot have a leading zero"),
        ("-", "line 1, column 2: expected a digit"),
        ("1.", "line 1, column 3: expected a digit"),
        ("1e+", "line 1, column 4: expected a digit"),
        ("+1", "line 1, column 1: expected a value"),
        ("2024-12", "line 1, column 5: expected the end of the value"),
        ("[NaN]", "line 1, column 2: expected a value, found `NaN`"),
        ("truefalse", "line 1, column 1: expected a value, found `truefalse`"),
        ("\x1b[2J", "line 1, column 1: expected a value, found `\\u{1b}`"),
    ] {
        assert_refused(input, message);
    }
}

#[test]
fn positions_count_characters_in_every_encoding() {
    for line_end in ["\n", "\r\n", "\r"] {
        let text = format!("\u{feff}1{line_end}{line_end}[\"é😀\", ?]");
        assert_refused(&text, "line 3, column 8:");
        assert_refused(utf16(&text, u16::to_le_bytes), "line 3, column 8:");
        assert_refused(utf16(&text, u16::to_be_bytes), "line 3, column 8:");
    }
    assert_refused("\u{feff}?", "line 1, column 1:");
}

#[test]
fn text_that_is_not_unicode_is_refused_where_it_breaks() {
    for bad in [&b"\xe9 and"[..], b"\x80", b"\xff", b"\xc0\x80", b"\xed\xa0\x80", b"\xf0\x9f"] {
        assert_refused([b"1\r\n\"caf", bad, b"\""].concat(), "line 2, column 5: invalid UTF-8");
    }
    assert_refused(b"\xff\xfe\"\0\x00\xd8\"\0", "line 1, column 2: invalid UTF-16");
    assert_refused(b"\xff\xfe1\0\n", "line 1, column 2: invalid UTF-16");
    assert_refused(b"\xff\xfe\0\x001\0\0\0", "UTF-32");
}

#[test]
fn nesting_is_read_up_to_the_stated_limit() {
    let nested = |pairs: usize| "[{\"a\":".repeat(pairs) + "1" + &"}]".repeat(pairs);
    assert_eq!(echo(nested(500)).trim_end(), nested(500));
    assert_loads(&format!(".{}", "[].a".repeat(500)), &nested(500), &["1"]);
    assert_refused(nested(501), "line 1, column 3001: nesting is deeper than the limit of 1000");
    assert!(load("--help", &[], "").output().contains("1000 levels"));
}

#[test]
fn a_replacement_character_is_text_like_any_other() {
    let text = "\"\u{fffd}\u{feff}\"\n";
    assert_eq!(echo(text), text);
    assert_eq!(echo(utf16(text, u16::to_le_bytes)), text);
    assert_eq!(echo(utf16(text, u16::to_be_bytes)), text);
}

#[test]
fn characters_that_straddle_two_reads_stay_whole() {
    let text = format!("\"{}\"\n", "aé한😀b".repeat(20_000));
    assert!(echo(&text) == text);
    assert!(echo(utf16(&text, u16::to_le_bytes)) == text);
    assert!(echo(utf16(&text, u16::to_be_bytes)) == text);
}

#[test]
fn bad_bytes_are_named_wherever_a_read_ends() {
    // The first read takes four bytes, so these break before, across and after its end.
    for length in (0..6).chain(8188..8198) {
        let input = [b"\"", &b"a".repeat(length)[..], b"\xf0\x9f\x98\""].concat();
        assert_refused(input, &format!("column {}: invalid UTF-8 at byte 0xf0", length + 2));
    }
    assert_refused(b"\"ab\xf0\x9f", "column 4: invalid UTF-8: a character is cut short");
    assert_refused(b"\0\"\xdc\0\0\"", "column 2: invalid UTF-16: half of a surrogate pair");
    assert_refused(b"\"\0\x3d\xd8", "column 2: invalid UTF-16: a character is cut short");
}

#[test]
fn broken_json_is_reported_before_bad_bytes_that_follow_it() {
    assert_refused(b"[1, 2, ?, \"\xff\"]", "line 1, column 8: expected a value");
}

//! Whatever goes wrong gets a message with a place, and status 1.

use super::{MODES, run};

#[track_caller]
fn fails(script: impl AsRef<[u8]>, mode: &str, message: &str) {
    let run = run(script, &["--ic", mode]);
    assert_eq!(run.status, Some(1), "{}", run.stderr);
    assert!(run.stderr.starts_with("script.js:"), "{}", run.stderr);
    assert!(run.stderr.contains(message), "--ic {mode}: {:?} lacks {message:?}", run.stderr);
}

#[test]
fn syntax_outside_the_subset_is_named_and_placed() {
    for (script, message) in [
        ("var a;\n  let b;", "2:3: SyntaxError: minijs does not support `let`"),
        ("var a;\r\n\r\ntry {} finally {}", "3:1: SyntaxError: minijs does not support `try`"),
        ("'é'; f(x => x)", "1:8: SyntaxError: minijs does not support arrow functions"),
        ("/a/", "1:1: SyntaxError: minijs does not support regular expressions"),
        ("class A {}", "1:1: SyntaxError: minijs does not support this syntax: class A"),
        ("a ** 2", "the operator `**`"),
        ("a?.b", "this syntax: a?.b"),
        ("var [a] = b", "destructuring"),
        ("function* g() {}", "generators"),
        ("for (;;) (function () { break; })", "1:25: SyntaxError"),
        ("switch (1) { default: continue }", "1:23: SyntaxError"),
        ("a: for (;;) break a", "1:1: SyntaxError: minijs does not support this syntax: a:"),
        ("a **= 2", "the operator `**`"),
        ("a ||= 2", "this syntax: a ||= 2"),
        ("[1, , 2]", "gaps in an array"),
        ("a = '\\ud800'", "half a surrogate pair"),
        ("var a = ;", "1:9: SyntaxError"),
    ] {
        fails(script, "patch", message);
    }
}

#[test]
fn text_that_is_not_utf8_is_refused() {
    fails(b"var a;\nvar caf\xe9;", "patch", "2:8: the file is not valid UTF-8");
    fails(b"\xff\xfea\0", "patch", "1:1: the file is not valid UTF-8");
}

#[test]
fn deep_nesting_is_refused() {
    for (open, close) in [("[", "]"), ("{", "}"), ("!", ""), ("1+", ""), ("(function(){", "})")] {
        let script = format!("{}1{}", open.repeat(50_000), close.repeat(50_000));
        fails(script, "patch", "nesting deeper than");
    }
    fails("(".repeat(100_000), "patch", "SyntaxError");
}

#[test]
fn errors_at_run_time_are_placed() {
    for (script, message) in [
        ("var o = {};\no.a.b", "2:5: TypeError: Cannot read property 'b' of undefined"),
        ("var o = null;\no.a = 1", "2:3: TypeError: Cannot set property 'a' of null"),
        ("'é'; null.a", "1:11: TypeError: Cannot read property 'a' of null"),
        ("var o;\no[3]", "2:3: TypeError: Cannot read property 3 of undefined"),
        ("var o;\no[3] = 1", "2:3: TypeError: Cannot set property 3 of undefined"),
        ("var o = null;\no.a =\n1 < {}", "2:3: TypeError: Cannot set property 'a' of null"),
        ("({}).f()", "1:6: TypeError: f is not a function"),
        ("new 3", "TypeError: 3 is not a function"),
        ("Math.abs.call.call(3)", "TypeError: 3 is not a function"),
        ("new Math.abs", "TypeError: minijs does not support new abs"),
        ("1;\n  nobody", "2:3: ReferenceError: nobody is not defined"),
        ("'use strict'; nobody = 1", "ReferenceError"),
        ("'use strict'; Math.PI = 3", "1:20: TypeError: Cannot assign to property 'PI'"),
        ("\nthrow new Error('far')", "2:1: Uncaught Error: far"),
        ("({ get a() {\nthrow 1 } }).a", "2:1: Uncaught 1"),
        ("[].push.call({}, 1)", "TypeError: {} is not an array"),
        ("new Array(-1)", "RangeError: Invalid array length"),
        ("[][2000000000] = 1", "RangeError: out of memory"),
        ("Object.create(null) + 1", "TypeError: Cannot convert object"),
        ("var a = {}; Object.setPrototypeOf(a, Object.create(a))", "TypeError: Cyclic"),
        ("Object.defineProperty([], 'length', { get: Math.abs })", "TypeError: Cannot redefine"),
    ] {
        MODES.iter().for_each(|mode| fails(script, mode, message));
    }
}

/// The site is warm by the time that `bad` runs.
#[test]
fn a_call_site_refuses_what_is_no_function() {
    for (call, bad, message) in [
        ("o.own(i)", "o.own = 1", "3:3: TypeError: own is not a function"),
        ("o.spilt(i)", "o.spilt = {}", "3:3: TypeError: spilt is not a function"),
        ("p.own(i)", "o.own = 'text'", "3:3: TypeError: own is not a function"),
        ("p.own(i)", "delete o.own", "3:3: TypeError: own is not a function"),
        ("p.own(i)", "p = 1", "3:3: TypeError: own is not a function"),
        ("p.own(i)", "p = null", "3:3: TypeError: Cannot read property 'own' of null"),
        ("p.valueOf()", "p = void 0", "3:3: TypeError: Cannot read property 'valueOf' of"),
        ("f(i)", "f = null", "3:1: TypeError: f is not a function"),
        ("new f(i)", "f = o", "3:5: TypeError: f is not a function"),
        ("new f(i)", "f = Math.abs", "3:5: TypeError: minijs does not support new abs"),
        ("inner(i)", "inner = 1", "3:1: TypeError: inner is not a function"),
        ("f(f = inner)", "f = 1", "3:1: TypeError: f is not a function"),
    ] {
        let script = format!(
            "function f() {{}} var o = {{ own: f }}; o.spilt = f; var p = Object.create(o);\n\
             (function () {{ function inner() {{}} for (var i = 0; i < 9; i++) {{ if (i == 8) {bad};\n\
             {call} }} }})()"
        );
        MODES.iter().for_each(|mode| fails(&script, mode, message));
    }
    for (call, message) in
        [("f(i)", "2:1: TypeError: f is not"), ("new f", "2:5: TypeError: f is not")]
    {
        let script = format!(
            "for (var i = 0; i < 9; i++) {{ if (i % 8 == 0) var f = i || Array;\n{call} }}"
        );
        MODES.iter().for_each(|mode| fails(&script, mode, message));
    }
}

#[test]
fn runaway_recursion_is_an_error() {
    for script in [
        "function f() { f() } f()",
        "function f(a, b, c) { [].push(a); f() } f()",
        "function F() {} F.prototype.f = function () { this.f() }; new F().f()",
        "function F() { this.next = new F() } new F()",
        "function f() { f.call(null) } f()",
        "function f() { f.apply(null, arguments) } f(1)",
        "({ get a() { return this.a } }).a",
        "({ set a(v) { this.a = v } }).a = 1",
        "({ toString: function () { return '' + this } }) + ''",
        "var a = []; a.push(a); a.join()",
        "Math.abs.apply(null, new Array(1000000))",
    ] {
        MODES.iter().for_each(|mode| fails(script, mode, "RangeError: Maximum call stack size"));
    }
}

#[test]
fn output_before_an_error_is_kept() {
    let run = run("console.log('before'); null.x", &[]);
    assert_eq!((run.status, run.stdout.as_str()), (Some(1), "before\n"));
}

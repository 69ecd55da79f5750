//! Imports run downwards, and never in a circle.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// The modules on each floor, from the lowest. A module may import from its own floor and below.
const FLOORS: [&[&str]; 14] = [
    &["slab", "sync"],
    &["case"],
    &["os"],
    &["table"],
    &["site"],
    &["cell", "trace"],
    &["native/asm", "native/barrier"],
    &["native/memory"],
    &["native/emit", "native/patch", "native/symbols"],
    &["error"],
    // The other two are the native part's own `mod.rs`, and what stands in for it on other targets.
    &["native/code", "native", "native/absent"],
    &["engine"],
    &["api"],
    &["capi", "heap"],
];

/// From each file or module to those that it imports.
type Imports = BTreeMap<String, BTreeSet<String>>;

/// The module in `FLOORS` that a file belongs to.
fn module_of(file: &str) -> String {
    let depth = if file.starts_with("native/") { 2 } else { 1 };
    file.split('/').take(depth).collect::<Vec<_>>().join("/")
}

fn floor(file: &str) -> usize {
    let module = module_of(file);
    let floor = FLOORS.iter().position(|modules| modules.contains(&&*module));
    floor.unwrap_or_else(|| panic!("`{module}` is not in `FLOORS`"))
}

fn child(folder: &str, name: &str) -> String {
    if folder.is_empty() { name.to_owned() } else { format!("{folder}/{name}") }
}

/// The words and the punctuation of some code, without its comments and tests.
fn tokens(text: &str) -> Vec<String> {
    let lines = text.lines().take_while(|&line| line != "mod tests {");
    let is_in_word = |c: char| c.is_alphanumeric() || c == '_';
    let mut tokens = Vec::new();
    for line in lines.filter(|line| !line.trim().starts_with("//")) {
        let chars: Vec<char> = line.chars().collect();
        let runs = chars.chunk_by(|&a, &b| is_in_word(a) && is_in_word(b) || [a, b] == [':'; 2]);
        tokens.extend(runs.filter(|run| !run[0].is_whitespace()).map(String::from_iter));
    }
    tokens
}

/// Takes a path such as `a::{b, c::d}` from the front of `tokens`, and gives each path in it.
fn take_paths<'a>(tokens: &mut &'a [String]) -> Vec<Vec<&'a str>> {
    let first = tokens.split_off_first().unwrap().as_str();
    let mut paths = Vec::new();
    if first == "{" {
        while tokens[0] != "}" {
            paths.extend(take_paths(tokens));
            *tokens = &tokens[tokens.iter().position(|it| it == "," || it == "}").unwrap()..];
            *tokens = &tokens[usize::from(tokens[0] == ",")..];
        }
        *tokens = &tokens[1..];
    } else if tokens[0] == "::" {
        *tokens = &tokens[1..];
        paths.extend(take_paths(tokens).into_iter().map(|rest| [vec![first], rest].concat()));
    } else {
        paths.push(vec![first]);
    }
    paths
}

/// Each file's tokens, by its path under `src` with no `.rs`. A `mod.rs` has the path of its folder.
#[derive(Default)]
struct Sources(BTreeMap<String, Vec<String>>);

impl Sources {
    fn read(&mut self, folder: &str) {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
        for entry in fs::read_dir(root.join(folder)).unwrap().map(Result::unwrap) {
            let name = entry.file_name().into_string().unwrap();
            let file = match name.strip_suffix(".rs") {
                None if entry.path().is_dir() && name != "bin" => {
                    self.read(&child(folder, &name));
                    continue;
                }
                None | Some("build") => continue,
                Some("lib" | "mod") => folder.to_owned(),
                Some(stem) => child(folder, stem),
            };
            self.0.insert(file, tokens(&fs::read_to_string(entry.path()).unwrap()));
        }
    }

    /// What `file` names by a path that starts with `crate` or `super`, in a `use` or anywhere else.
    fn paths_out_of(&self, file: &str) -> Vec<Vec<&str>> {
        let (mut rest, mut paths) = (&self.0[file][..], Vec::new());
        let is_start = |pair: &[String]| matches!(&*pair[0], "crate" | "super") && pair[1] == "::";
        while let Some(at) = rest.windows(2).position(is_start) {
            rest = &rest[at..];
            paths.extend(take_paths(&mut rest));
        }
        paths
    }

    fn uses_in(&self, file: &str) -> Vec<Vec<&str>> {
        let tokens = &self.0[file];
        let starts = (1..tokens.len()).filter(|&at| tokens[at - 1] == "use" && tokens[at] != "<");
        starts.flat_map(|at| take_paths(&mut &tokens[at..])).collect()
    }

    fn defines(&self, file: &str, name: &str) -> bool {
        let items = ["struct", "enum", "trait", "type", "fn", "const", "static", "mod"];
        self.0[file].windows(2).any(|pair| items.contains(&&*pair[0]) && pair[1] == name)
    }

    /// The file that defines what `path` names in `file`, through any re-exports.
    fn resolve(&self, file: &str, path: &[&str]) -> Option<String> {
        let [name, rest @ ..] = path else { return Some(file.to_owned()) };
        match *name {
            "crate" => return self.resolve("", rest),
            "super" => return self.resolve(file.rsplit_once('/').map_or("", |it| it.0), rest),
            "self" | "*" => return self.resolve(file, rest),
            _ if self.0.contains_key(&child(file, name)) => {
                return self.resolve(&child(file, name), rest);
            }
            _ => {}
        }
        let uses = self.uses_in(file);
        let is_ours = |used: &&Vec<&str>| {
            matches!(used[0], "crate" | "super" | "self")
                || self.0.contains_key(&child(file, used[0]))
        };
        let ours = || uses.iter().filter(is_ours).filter_map(|used| used.split_last());
        let through = |(_, folder): (_, &[&str])| self.resolve(file, &[folder, path].concat());
        let named = ours().find(|(last, _)| *last == name);
        named
            .map(|(_, folder)| self.home(file, &[folder, path].concat()))
            .or_else(|| self.defines(file, name).then(|| file.to_owned()))
            .or_else(|| ours().filter(|(last, _)| **last == "*").find_map(through))
    }

    /// As `resolve`. A name that no file is seen to define counts as part of the module that it is
    /// asked of, since it is a macro's or another crate's.
    fn home(&self, file: &str, path: &[&str]) -> String {
        (1..=path.len()).rev().find_map(|len| self.resolve(file, &path[..len])).unwrap()
    }
}

fn imports() -> Imports {
    let mut sources = Sources::default();
    sources.read("");
    let of = |file: &String| {
        let homes = sources.paths_out_of(file).into_iter().map(|path| sources.home(file, &path));
        (file.clone(), homes.filter(|home| home != file).collect())
    };
    sources.0.keys().filter(|file| !file.is_empty()).map(of).collect()
}

#[track_caller]
fn assert_no_circle(mut left: Imports) {
    loop {
        let before = left.clone();
        let is_imported = |file: &String| before.values().any(|it| it.contains(file));
        left.values_mut().for_each(|imported| imported.retain(|it| before.contains_key(it)));
        left.retain(|file, imported| is_imported(file) && !imported.is_empty());
        if left.len() == before.len() {
            break;
        }
    }
    assert!(left.is_empty(), "{left:#?}");
}

#[test]
fn imports_are_followed_through_nested_folders_and_re_exports() {
    let imports = imports();
    for (file, imported) in [
        ("engine/learn", "case/record"),
        ("engine/state", "engine/grace"),
        ("engine/state", "native/code/store"),
        ("engine/grace", "engine/clock"),
        ("api/native/functions", "api/handle"),
        ("error", "native/asm/error"),
        ("heap/host", "api/handle"),
    ] {
        assert!(imports[file].contains(imported), "{file} imports only {:?}", imports[file]);
    }
}

#[test]
fn no_module_imports_one_on_a_higher_floor() {
    let mut upwards = Vec::new();
    for (file, imported) in imports() {
        let own = floor(&file);
        upwards.extend(
            imported.iter().filter(|it| floor(it) > own).map(|it| format!("{file} imports {it}")),
        );
    }
    assert!(upwards.is_empty(), "{upwards:#?}");
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    assert_no_circle(imports());
}

#[test]
fn no_modules_of_one_floor_import_each_other_in_a_circle() {
    let mut modules = Imports::new();
    for (file, imported) in imports() {
        let own = module_of(&file);
        let others = imported.iter().map(|it| module_of(it)).filter(|it| *it != own);
        modules.entry(own.clone()).or_default().extend(others);
    }
    assert_no_circle(modules);
}

//! Imports run downwards, and never in a circle.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// The modules on each floor, from the lowest. A module may import from its own floor and below.
const FLOORS: [&[&str]; 8] = [
    &["model", "sync"],
    &["asm", "inline", "memory", "os"],
    &["dependents", "grace", "patch", "stub", "symbols", "trace"],
    &["error", "shortcuts", "table"],
    &["cells", "code", "sites"],
    &["engine"],
    &["cache"],
    &["capi", "heap"],
];

fn floor(file: &str) -> usize {
    let module = file.split('/').next().unwrap();
    let floor = FLOORS.iter().position(|modules| modules.contains(&module));
    floor.unwrap_or_else(|| panic!("`{module}` is not in `FLOORS`"))
}

/// Each file's path under `src`, without `.rs`, and its code without comments and tests.
fn sources(folder: &str, found: &mut BTreeMap<String, String>) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    for entry in fs::read_dir(root.join(folder)).unwrap().map(Result::unwrap) {
        let path = format!("{folder}{}", entry.file_name().display());
        match path.strip_suffix(".rs") {
            None if entry.path().is_dir() && path != "bin" => sources(&format!("{path}/"), found),
            None | Some("lib" | "build" | "code/absent") => {}
            Some(file) => {
                let text = fs::read_to_string(entry.path()).unwrap();
                let code = text.lines().take_while(|&line| line != "mod tests {");
                let code: Vec<_> = code.filter(|line| !line.trim().starts_with("//")).collect();
                found.insert(file.to_owned(), code.join("\n"));
            }
        }
    }
}

fn words(text: &str) -> Vec<&str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|it| !it.is_empty()).collect()
}

fn defines(code: &str, name: &str) -> bool {
    let items = ["struct", "enum", "trait", "type", "fn", "const"];
    let mut public = code.lines().filter(|line| line.starts_with("pub")).map(words);
    public.any(|line| line.windows(2).any(|pair| items.contains(&pair[0]) && pair[1] == name))
}

/// Each file, and the files that define what its `use` lines name.
fn imports() -> BTreeMap<String, BTreeSet<String>> {
    let mut files = BTreeMap::new();
    sources("", &mut files);
    let of = |(file, code): (&String, &String)| {
        let mut found = BTreeSet::new();
        for line in code.split(';').map(words) {
            let Some(at) = line.iter().position(|&word| word == "use") else { continue };
            let (folder, names) = match &line[at + 1..] {
                ["super", names @ ..] => (file.split('/').next().unwrap(), names),
                ["crate", folder, names @ ..] => (*folder, names),
                _ => continue,
            };
            let inside = files.iter().filter(|(path, _)| path.split('/').next() == Some(folder));
            let named = inside.filter(|(path, code)| {
                names.iter().any(|name| defines(code, name) || **path == format!("{folder}/{name}"))
            });
            found.extend(named.map(|(path, _)| path.clone()).filter(|path| path != file));
        }
        (file.clone(), found)
    };
    files.iter().map(of).collect()
}

#[test]
fn no_module_imports_one_on_a_higher_floor() {
    let imports = imports();
    assert!(imports["engine/learn"].contains("model/record"));
    for (file, imported) in &imports {
        imported.iter().for_each(|it| assert!(floor(it) <= floor(file), "{file} imports {it}"));
    }
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let mut left = imports();
    loop {
        let before = left.clone();
        let is_imported = |file: &String| before.values().any(|it| it.contains(file));
        left.retain(|file, it| is_imported(file) && it.iter().any(|it| before.contains_key(it)));
        if left.len() == before.len() {
            break;
        }
    }
    assert!(left.is_empty(), "{left:#?}");
}

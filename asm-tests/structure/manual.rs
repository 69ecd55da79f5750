//! The manual's links lead somewhere, and its examples are tests.

use std::fs;
use std::path::{Path, PathBuf};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn pages() -> Vec<(PathBuf, String)> {
    let list =
        |folder| fs::read_dir(Path::new(ROOT).join(folder)).unwrap().map(|it| it.unwrap().path());
    let paths = list("").chain(list("docs")).chain(list("examples").map(|it| it.join("README.md")));
    let pages = paths.filter(|path| path.extension().is_some_and(|it| it == "md") && path.exists());
    pages.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

fn anchors(page: &str) -> impl Iterator<Item = String> {
    let headings = page.lines().filter_map(|line| Some(line.strip_prefix('#')?.split_once(' ')?.1));
    let is_kept = |c: char| c.is_alphanumeric() || "-_ ".contains(c);
    headings.map(move |it| it.replace(|c| !is_kept(c), "").replace(' ', "-").to_lowercase())
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let (mut links, mut broken) = (0, Vec::new());
    for (path, page) in pages() {
        let prose: String = page.split("```").step_by(2).collect();
        let targets = prose.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in targets.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_anchor =
                || anchors(&fs::read_to_string(&target).unwrap()).any(|it| it == anchor);
            if !(target.exists() && (anchor.is_empty() || has_anchor())) {
                broken.push(format!("{}: {link}", path.display()));
            }
            links += 1;
        }
    }
    assert!(broken.is_empty() && links > 100, "of {links}: {broken:#?}");
}

#[test]
fn every_recipe_is_a_whole_program() {
    let pages = pages();
    let blocks = pages.iter().flat_map(|(_, page)| page.split("```rust").skip(1));
    let recipes: Vec<&str> = blocks.filter_map(|rest| rest.split("```").next()).collect();
    assert!(recipes.len() > 20);
    for recipe in recipes {
        let has_hidden_line = recipe.lines().any(|line| line.trim_start().starts_with("# "));
        assert!(
            recipe.contains("fn main") && !recipe.contains("include!") && !has_hidden_line,
            "{recipe}"
        );
    }
}

#[test]
fn every_page_with_rust_in_it_is_a_doctest() {
    let library = include_str!("../../src/lib.rs");
    for (path, _) in pages().into_iter().filter(|(_, page)| page.contains("```rust")) {
        let relative = path.strip_prefix(ROOT).unwrap().display();
        assert!(library.contains(&format!("\"../{relative}\"")), "{relative}");
    }
}

//! Each folder of `src/` may use only the folders that ARCHITECTURE.md puts below it.

use std::path::{Path, PathBuf};

const MAY_USE: [(&str, &[&str]); 12] = [
    ("base", &[]),
    ("snapshot", &["base"]),
    ("record", &["base", "snapshot"]),
    ("gpu", &["base", "snapshot", "record"]),
    ("nvtx", &["base", "snapshot", "record"]),
    ("devices", &["base", "snapshot", "record"]),
    ("layer", &["base", "snapshot", "record", "gpu", "nvtx"]),
    ("slow", &["base", "snapshot", "record", "layer"]),
    ("render", &["base", "snapshot"]),
    ("export", &["base", "snapshot", "render"]),
    (
        "api",
        &[
            "base", "snapshot", "record", "gpu", "nvtx", "devices", "layer", "slow", "render",
            "export",
        ],
    ),
    ("cli", &["base", "snapshot", "devices", "render", "api"]),
];

fn rust_files(folder: &Path) -> Vec<PathBuf> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let all = paths.flat_map(|path| if path.is_dir() { rust_files(&path) } else { vec![path] });
    all.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).collect()
}

/// The lines of a file that reach further than its folder may. `depth` is how many `super::` lead
/// from the file to the crate's root. A name from the root, such as `crate::Builder`, and a group,
/// such as `crate::{a, b}`, are refused too, since they would hide the folder.
fn breaches<'a>(source: &'a str, folder: &str, depth: usize) -> Vec<&'a str> {
    let (_, below) = MAY_USE.iter().find(|(name, _)| *name == folder).expect(folder);
    let is_allowed = |path: &str| {
        let first = path.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
        first == folder || below.contains(&first)
    };
    let is_breach = |line: &&str| {
        let code = line.split("//").next().unwrap();
        // An indented `super::` is in an inline module, which is one deeper.
        let to_root = "super::".repeat(depth + usize::from(line.starts_with(' ')));
        code.contains(&to_root) || !code.split("crate::").skip(1).all(is_allowed)
    };
    source.lines().filter(is_breach).collect()
}

#[test]
fn no_folder_uses_one_above_it_or_beside_it() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let files = rust_files(&src);
    assert!(files.len() > MAY_USE.len());
    let mut found = Vec::new();
    for file in &files {
        let within = file.strip_prefix(&src).unwrap();
        let folder = within.iter().next().unwrap().to_str().unwrap();
        if folder != "lib.rs" && folder != "bin" {
            let depth = within.iter().count() - usize::from(within.ends_with("mod.rs"));
            let source = std::fs::read_to_string(file).unwrap();
            let lines = breaches(&source, folder, depth).into_iter();
            found.extend(lines.map(|line| format!("{}: {}", within.display(), line.trim())));
        }
    }
    assert!(found.is_empty(), "these go the wrong way:\n{}", found.join("\n"));
}

#[test]
fn the_check_finds_each_way_of_going_up() {
    let wrong = [
        "use crate::layer::LayerState;",
        "use crate::Profiler;",
        "use crate::{base, layer};",
        "use super::super::layer::LayerState;",
        "    let gpu = crate::gpu::Gpu::new();",
    ];
    let right = ["use crate::snapshot::Loss;", "use super::cell::Cell;", "/// [`crate::Profiler`]"];
    assert_eq!(breaches(&[&wrong[..], &right].concat().join("\n"), "record", 2), wrong);
}

//! The manual's links and policies, and the tests that its security page cites.

use std::fs;
use std::path::{Path, PathBuf};

use regex_lite::Regex;

use crate::common::{Place, Run, World};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn files(dir: &str, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(root().join(dir)).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|own| own == extension)).collect()
}

/// The first group of each match.
fn found<'a>(pattern: &str, text: &'a str) -> Vec<&'a str> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|groups| groups.get(1).unwrap().as_str()).collect()
}

/// A page without its blocks of code.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

fn links(text: &str) -> Vec<&str> {
    [found(r"\]\(([^)]+)\)", text), found(r#"src="([^"]+)""#, text)].concat()
}

fn leads_somewhere(page: &Path, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { page.to_owned() } else { page.with_file_name(file) };
    let is_anchor = |heading: &&str| {
        heading.to_lowercase().replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "").replace(' ', "-")
            == anchor
    };
    target.exists() && (anchor.is_empty() || found(r"(?m)^#+ (.*)", &prose(&target)).iter().any(is_anchor))
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let readme = root().join("README.md");
    let known = ["#limits", "#nowhere", "docs/nowhere.md"].map(|link| leads_somewhere(&readme, link));
    assert_eq!(known, [true, false, false]);
    for page in [files(".", "md"), files("docs", "md")].concat() {
        for link in links(&prose(&page)).into_iter().filter(|link| !link.contains("://")) {
            assert!(leads_somewhere(&page, link), "{}: {link}", page.display());
        }
    }
}

#[test]
fn the_readme_lists_every_page() {
    let readme = prose(&root().join("README.md"));
    let listed = found(r"(?m)^\| \[[^\]]+\]\(([^)]+)\)", &readme);
    for page in files("docs", "md") {
        assert!(listed.iter().any(|link| root().join(link) == page), "{}", page.display());
    }
}

#[test]
fn the_policies_load_and_pass_their_examples() {
    let pages: String = files("docs", "md").iter().map(|page| fs::read_to_string(page).unwrap()).collect();
    let blocks = found("(?s)```toml\n(.*?)```", &pages);
    assert!(blocks.len() > 15);
    for block in blocks {
        let world = World::new(Place::Home);
        let file = if block.contains("[program.") { "programs/own.toml" } else { "policy.toml" };
        world.write(world.config.join(file), block.replace("sha256:…", &format!("sha256:{:064}", 0)));
        let outcome = world.toprope(&["policy", "test"]).finish().ok();
        // Only a managed policy can forbid, and this one is the user's.
        assert!(outcome.stderr.is_empty() || block.starts_with("forbid"), "{outcome}");
    }
}

#[test]
fn the_security_page_cites_tests_that_exist() {
    let page = prose(&root().join("docs/security.md"));
    let cells = found(r"(?m)^\|.*\| (`.*) \|$", &page);
    assert!(cells.len() > 30);
    for cell in cells {
        let (mut suite, mut module) = ("tests/containment", "");
        for name in found("`([^`]+)`", cell) {
            if name.starts_with("tests/") {
                (suite, module) = (name, "");
                assert!(root().join(suite).is_dir(), "{suite}");
            } else if !root().join(format!("{suite}/{name}.rs")).exists() {
                let test;
                (module, test) = name.split_once("::").unwrap_or((module, name));
                let source = fs::read_to_string(root().join(format!("{suite}/{module}.rs"))).unwrap_or_default();
                let forms = [format!("fn {test}("), format!(" {test}: ")];
                assert!(forms.iter().any(|form| source.contains(form)), "{suite}: {module}::{test}");
            }
        }
    }
}

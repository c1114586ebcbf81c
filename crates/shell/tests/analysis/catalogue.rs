//! The built-in program files, and files of the user's.

use std::fs;

use toprope_shell::{Catalogue, Role};

use crate::{context, expect};

fn examples<'a>(spec: &'a toml::Value, found: &mut Vec<(&'a str, &'a str)>) {
    let table = |key| spec.get(key).and_then(toml::Value::as_table).into_iter().flatten();
    found.extend(table("examples").map(|(line, effects)| (line.as_str(), effects.as_str().unwrap())));
    table("program").chain(table("sub")).for_each(|(_, spec)| examples(spec, found));
}

#[test]
fn built_in_examples_hold() {
    let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/data/programs")).unwrap();
    let files: Vec<toml::Value> =
        files.map(|entry| toml::from_str(&fs::read_to_string(entry.unwrap().path()).unwrap()).unwrap()).collect();
    let mut found = Vec::new();
    files.iter().for_each(|file| examples(file, &mut found));
    assert!(found.len() > 100);
    expect(found);
}

#[test]
fn the_documented_file_teaches_a_program() {
    let page = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/programs.md")).unwrap();
    let file = page.split("```toml\n").nth(1).unwrap().split("```").next().unwrap();
    let mut catalogue = Catalogue::new();
    assert!(!catalogue.analyse_line("shipit status", context()).is_read_only());
    for file in [file.to_owned(), format!("\u{feff}{}", file.replace('\n', "\r\n"))] {
        catalogue.extend(&file).unwrap();
        assert!(catalogue.analyse_line("shipit status", context()).is_read_only());
    }
}

#[test]
fn a_faulty_file_says_where_and_adds_nothing() {
    for (body, message, underlined) in [
        ("does = 'nothing'\noperand = 'read'", "unknown field `operand`", "operand"),
        ("does = 'nothing reeds'", "unknown variant `reeds`", "'nothing reeds'"),
        ("does = 'credential'", "needs a name", "'credential'"),
        ("operands = 'read... write...'", "only one", "'read... write...'"),
        ("does = 'nothing'\nexamples.'tool a' = 'read a'", "gives \"nothing\"", "tool a"),
    ] {
        let (mut catalogue, file) = (Catalogue::new(), format!("version = 1\n[program.tool]\n{body}"));
        let error = catalogue.extend(&file).unwrap_err();
        assert!(error.message.contains(message), "{error}");
        assert_eq!(&file[error.span.unwrap()], underlined);
        assert_eq!(catalogue.analyse_line("tool", context()).commands[0].role, Role::Unknown);
    }
    assert!(Catalogue::new().extend("version = 2").unwrap_err().message.contains("version = 1"));
}

#[test]
fn a_file_replaces_any_program_but_toprope() {
    let mut catalogue = Catalogue::new();
    catalogue.extend("version = 1\n[program.'make toprope']\ndoes = 'nothing'").unwrap();
    assert!(catalogue.analyse_line("make", context()).is_read_only());
    assert_eq!(catalogue.analyse_line("toprope trust", context()).summary(context()), "controls");
}

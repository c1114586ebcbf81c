//! Compiles `data/programs/*.toml`, so that at run time a program costs one binary search and one small decode.

#[path = "src/catalogue/schema.rs"]
mod schema;

use std::{collections::BTreeMap, env, error::Error, fs, path::PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=data/programs");
    let mut files =
        fs::read_dir("data/programs")?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    files.sort();

    let (mut blob, mut ranges, mut names) = (Vec::new(), Vec::new(), BTreeMap::new());
    for path in files {
        let file: schema::File =
            toml::from_str(&fs::read_to_string(&path)?).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        for (key, mut program) in file.program {
            program.examples.clear();
            for (name, main) in schema::spellings(&key) {
                if names.insert(name.to_owned(), (main.to_owned(), ranges.len())).is_some() {
                    return Err(format!("{}: `{name}` is described twice", path.display()).into());
                }
            }
            let start = blob.len();
            blob.extend(postcard::to_vec(&program)?);
            ranges.push((start, blob.len()));
        }
    }

    // Offsets into one string, since a table of pointers would have to be relocated at every start.
    let mut text = String::new();
    let mut intern = |name: &str| {
        text.push_str(name);
        (text.len() - name.len(), text.len())
    };
    let names: Vec<_> = names.iter().map(|(name, (main, program))| (intern(name), intern(main), program)).collect();
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("programs.bin"), blob)?;
    let index = format!(
        "static TEXT: &str = {text:?};
         static NAMES: &[(Span, Span, u32)] = &{names:?};
         const PROGRAMS: [Span; {}] = {ranges:?};",
        ranges.len(),
    );
    Ok(fs::write(out.join("index.rs"), index)?)
}

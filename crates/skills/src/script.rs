//! Which files are scripts, and what runs them. Neither the mode nor the folder says so.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Language {
    Shell,
    Python,
    JavaScript,
    Other,
}

/// Endings, with the program that runs such a file.
const ENDINGS: &[(&str, &str)] = &[
    ("sh", "bash"),
    ("bash", "bash"),
    ("zsh", "zsh"),
    ("fish", "fish"),
    ("py", "python3"),
    ("js", "node"),
    ("mjs", "node"),
    ("cjs", "node"),
    ("ts", "node"),
    ("mts", "node"),
    ("rb", "ruby"),
    ("pl", "perl"),
    ("php", "php"),
    ("lua", "lua"),
    ("r", "Rscript"),
    ("ps1", "pwsh"),
];

/// The program and the options that run a file which starts with `head`, if it is a script.
pub fn interpreter(path: &str, head: &[u8]) -> Option<Vec<String>> {
    let head = head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(head);
    let first = head.strip_prefix(b"#!").and_then(|rest| rest.split(|byte| *byte == b'\n').next());
    let first = String::from_utf8_lossy(first.unwrap_or_default());
    let words = first.split_whitespace().skip_while(|word| word.ends_with("/env") || *word == "-S");
    let words: Vec<_> = words.map(str::to_owned).collect();
    // `#![…]` starts a Rust file.
    if words.first().is_some_and(|program| !program.starts_with('[')) {
        return Some(words);
    }
    let (_, ending) = path.rsplit_once('.')?;
    ENDINGS.iter().find(|(known, _)| known.eq_ignore_ascii_case(ending)).map(|(_, program)| vec![(*program).into()])
}

impl Language {
    /// The language of an interpreter that does nothing but run the file that it is given.
    pub fn of_program(program: &str) -> Option<Self> {
        let name = program.rsplit('/').next()?.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
        match name {
            "sh" | "bash" | "dash" | "zsh" => Some(Self::Shell),
            "python" => Some(Self::Python),
            "node" => Some(Self::JavaScript),
            _ => ENDINGS.iter().any(|(_, known)| *known == name).then_some(Self::Other),
        }
    }

    /// `None` unless the file is a script.
    pub fn of_file(path: &str, bytes: &[u8]) -> Option<Self> {
        let by_ending = || Self::of_program(&interpreter(path, b"")?[0]);
        Some(Self::of_program(&interpreter(path, bytes)?[0]).or_else(by_ending).unwrap_or(Self::Other))
    }
}

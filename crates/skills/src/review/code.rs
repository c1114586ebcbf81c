//! Scripts in other languages than the shell's. They are read line by line for well-known calls, and not parsed.

use super::text::guarded;
use super::{Kind, Scan, has_any, numbered};
use crate::Language;

/// Calls that start a program from a list of words, and those that hand a line to a shell.
const STARTS: &[&str] = &["subprocess.", "Popen(", "os.execv", "spawn(", "spawnSync(", "execFile(", "execFileSync("];
const SHELLS: &[&str] =
    &["shell=True", "shell: true", "os.system(", "os.popen(", "getoutput(", "execSync(", "shell_exec("];
const EVALUATES: &[&str] = &["eval(", "exec(", "system(", "new Function("];
const FETCHES: &[&str] = &["urlopen(", "urlretrieve(", "requests.get(", "requests.post(", "httpx.", "fetch(", "axios."];
const LOADS_CODE: &[&str] = &["trust_remote_code=True", "torch.hub.load(", "import(\"http", "import('http"];
const DECODES: &[&str] = &["b64decode(", "atob(", "fromhex(", "marshal.loads(", "'base64')", "\"base64\")"];
const ENVIRONMENT: &[&str] = &["environ", "getenv", "process.env", "ENV[", "$ENV{", "$env:"];
const WHOLE_ENVIRONMENT: &[&str] = &["dict(os.environ)", "os.environ.items()", "stringify(process.env)"];
const WRITES: &[&str] = &[
    "write_text(",
    "write_bytes(",
    "writeFile",
    "appendFile",
    "mkdir",
    "makedirs(",
    "rmtree(",
    "unlink",
    "os.remove(",
];
const READS: &[&str] = &["open(", "read_text(", "read_bytes(", "readFile", "listdir(", "readdir"];
const WRITING_MODES: &[&str] = &["w", "wb", "a", "ab", "w+", "x"];
/// What shows that a line builds a path, and does not only talk about one.
const PATHS: &[&str] = &["expanduser", "home()", "homedir", "Path(", "join(", "HOME", "copy"];

/// The string literals of a line.
fn strings(line: &str) -> Vec<&str> {
    let (mut found, mut rest) = (Vec::new(), line);
    while let Some(at) = rest.find(['"', '\'', '`']) {
        let Some((string, after)) = rest[at + 1..].split_once(&rest[at..=at]) else { break };
        found.push(string);
        rest = after;
    }
    found
}

/// Whether a line calls one of these functions, and not a method of the same name.
fn calls(line: &str, functions: &[&str]) -> bool {
    let is_own = |at: usize| !line[..at].ends_with(|c: char| c.is_alphanumeric() || c == '.' || c == '_');
    functions.iter().any(|name| line.match_indices(name).any(|(at, _)| is_own(at) && !line[..at].ends_with("def ")))
}

impl Scan<'_> {
    /// Notes a variable of the environment, if its name is a secret's.
    pub(super) fn variable(&mut self, name: &str, number: usize) {
        if name.len() > 2 && !name.contains(char::is_lowercase) && toprope_secrets::is_secret_key(name) {
            self.add(Kind::Credential, number, &format!("the variable {name}"));
        }
    }

    pub(super) fn code(&mut self, text: &str, language: Language, offset: usize) {
        if language == Language::Other {
            self.add(Kind::Undetermined, 1, "its language is only searched for URLs and common calls");
        }
        let lines: Vec<_> = text.lines().collect();
        for (line, number) in numbered(text, offset) {
            let line = line.trim();
            if line.starts_with('#') || line.starts_with("//") || line.starts_with("* ") {
                continue;
            }
            self.origins(line, number);
            self.ambient(line, number);
            if line.contains(['(', '=', ':']) {
                let next = lines.get(number - offset).copied().unwrap_or_default();
                self.processes(line, next, number);
                self.files(line, number);
            }
        }
    }

    fn ambient(&mut self, line: &str, number: usize) {
        if has_any(line, ENVIRONMENT) {
            line.split(|c: char| !c.is_alphanumeric() && c != '_').for_each(|name| self.variable(name, number));
            if has_any(line, WHOLE_ENVIRONMENT) {
                self.add(Kind::Credential, number, "the whole environment");
            }
        }
        if !line.contains('.') && !line.contains("/etc/") {
            return;
        }
        // `Path.home() / ".aws" / "credentials"` names one path.
        if let Some(name) = guarded(line).or_else(|| guarded(&format!("/{}", strings(line).join("/")))) {
            let is_path = |string: &&str| !string.contains(' ') && name.split('/').any(|part| string.contains(part));
            match strings(line).iter().any(is_path) && [PATHS, READS, WRITES].iter().any(|calls| has_any(line, calls)) {
                true => self.add(Kind::ReachesGuarded, number, &format!("{name}: {line}")),
                false => self.add(Kind::Credential, number, &format!("{name}: it is mentioned")),
            }
        }
    }

    fn processes(&mut self, line: &str, next: &str, number: usize) {
        let (evaluates, fetches) = (calls(line, EVALUATES), has_any(line, FETCHES));
        if (evaluates && fetches) || has_any(line, LOADS_CODE) {
            self.add(Kind::Download, number, line);
        } else if evaluates || has_any(line, SHELLS) {
            self.add(Kind::BuiltShell, number, line);
        }
        if fetches && !line.contains("://") {
            self.add(Kind::Undetermined, number, "an origin that is chosen at run time");
        }
        if has_any(line, DECODES) {
            self.add(Kind::Encoded, number, line);
        }
        let Some(start) = STARTS.iter().chain(SHELLS).filter_map(|call| line.find(call)).min() else { return };
        let Some((_, arguments)) = line[start..].split_once('(') else { return };
        let arguments = if arguments.is_empty() { next } else { arguments }.trim_start_matches([' ', '\t', '[']);
        let words = strings(arguments);
        match words[..] {
            _ if words.contains(&"install") && has_any(arguments, &["pip", "npm"]) => {
                self.add(Kind::Download, number, line)
            }
            [first, ..] if arguments.starts_with(['"', '\'']) && first.contains(' ') => {
                self.shell(first, number - 1, true)
            }
            [first, ..] if arguments.starts_with(['"', '\'']) => self.add(Kind::Command, number, first),
            _ => self.add(Kind::Undetermined, number, "a command that is chosen at run time"),
        }
    }

    fn files(&mut self, line: &str, number: usize) {
        let kind =
            match (has_any(line, WRITES), has_any(line, READS) && !has_any(line, &["urlopen(", "Popen(", "popen("])) {
                (false, false) => return,
                (false, true) if !strings(line).iter().any(|string| WRITING_MODES.contains(string)) => Kind::Read,
                _ => Kind::Write,
            };
        let is_path = |string: &&str| string.contains(['/', '.']) && !string.contains([' ', '{', '\\', ':']);
        match strings(line).into_iter().find(is_path) {
            Some(path) => {
                let path = if path.starts_with(['/', '~', '.']) { path.to_owned() } else { format!("./{path}") };
                let depth = if path.starts_with('.') { 2 } else { 3 };
                self.add(kind, number, &path.split('/').take(depth).collect::<Vec<_>>().join("/"));
            }
            None => self.add(Kind::Undetermined, number, "paths that are chosen at run time"),
        }
    }
}

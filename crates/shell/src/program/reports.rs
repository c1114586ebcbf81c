//! Tells inline Python and JavaScript that only reads and prints from code that may do more.
//!
//! Either language can hide a call, so this shows only what the code is for. It never makes a command read-only.

use std::collections::HashSet;

/// Functions and methods that read, compute or print.
const PYTHON_CALLS: &str = "print open len str repr int float bool list dict set tuple frozenset bytes type dir vars id \
    range enumerate zip map filter sorted reversed sum min max abs round pow divmod any all next iter hex oct bin ord chr \
    format hash isinstance issubclass hasattr getattr callable help slice super exit \
    read readline readlines read_text read_bytes close load loads dumps safe_load safe_load_all reader DictReader parse \
    get keys values items append extend add pop sort reverse setdefault count index most_common \
    strip lstrip rstrip split rsplit splitlines partition join replace lower upper title startswith endswith find encode \
    decode ljust rjust zfill isdigit compile search match fullmatch findall finditer sub escape group groups \
    Path exists is_file is_dir isfile isdir glob rglob iterdir listdir walk getcwd getenv getsize abspath basename dirname \
    Counter defaultdict OrderedDict partial Decimal Fraction signature getsource getfile getdoc getmembers version pprint \
    now time strftime strptime isoformat fromisoformat fromtimestamp timedelta sqrt log floor ceil mean median \
    b64encode b64decode md5 sha1 sha256 hexdigest uuid4 urlparse quote unquote guess_type";
const JAVASCRIPT_CALLS: &str = "require log error table parse stringify readFileSync readdirSync existsSync statSync keys \
    values entries map filter forEach find some every reduce sort slice split join trim includes startsWith endsWith \
    replace match test push toString toFixed toISOString resolve cwd String Number Date Set Map min max round";
/// Words that a bracket may follow without making a call.
const KEYWORDS: &str = "if elif else for while in not and or is return with except assert lambda yield import switch \
    catch function typeof of";
/// Names that change something even when they are only passed on, or that share a name with a harmless call.
const ACTS: &str = "remove unlink rmdir rmtree rename mkdir makedirs system popen subprocess shutil exec eval write \
    socket urllib requests httpx http redis pickle shelve dbm sqlite3 fileinput py_compile ctypes __import__ fetch";

#[derive(PartialEq)]
enum Token<'a> {
    Name(&'a str),
    Text(&'a str),
    Sign(char),
}

/// Whether `code`, as given to `interpreter`, calls nothing but what reads, computes or prints.
pub(super) fn only_reports(interpreter: &str, code: &str) -> bool {
    use Token::{Name, Sign, Text};
    let calls = match interpreter {
        "python" => PYTHON_CALLS,
        "node" => JAVASCRIPT_CALLS,
        _ => return false,
    };
    let is_python = interpreter == "python";
    let mut tokens = Vec::new();
    if code.len() > 16 * 1024 || split(code, is_python, &mut tokens).is_none() {
        return false;
    }
    let mut known: HashSet<_> = calls.split_whitespace().chain(KEYWORDS.split_whitespace()).collect();
    known.extend(tokens.windows(2).filter_map(|pair| match pair {
        [Name("def" | "class" | "function"), Name(name)] => Some(*name),
        _ => None,
    }));
    let acts: HashSet<_> = ACTS.split_whitespace().collect();
    let is_harmless = |at: usize| match &tokens[at..] {
        [Name("os"), Sign('.'), Name("replace" | "open"), ..] => false,
        [Name(name), ..] if acts.contains(name) => false,
        [Name("open"), Sign('('), arguments @ ..] => {
            opens_to_read(arguments) && (at == 0 || tokens[at - 1] != Sign('.'))
        }
        [Name("require"), Sign('('), Text(module), ..] => {
            module.ends_with(".json") || matches!(module.trim_start_matches("node:"), "fs" | "path" | "os")
        }
        [Name("open" | "require"), ..] => false,
        [Name("import"), ..] => is_python,
        [Name(name), Sign('('), ..] => known.contains(name),
        [Sign(')' | ']'), Sign('('), ..] => false,
        _ => true,
    };
    // Code that imports a module and shows nothing is there for what the import does.
    (!is_python || tokens.contains(&Name("print"))) && (0..tokens.len()).all(is_harmless)
}

/// Whether the arguments of Python's `open` leave the mode at reading.
fn opens_to_read(arguments: &[Token<'_>]) -> bool {
    use Token::{Name, Sign, Text};
    let mut depth = 0;
    for at in 0..arguments.len() {
        match &arguments[at..] {
            [Sign(')'), ..] if depth == 0 => return true,
            [Sign('(' | '['), ..] => depth += 1,
            [Sign(')' | ']'), ..] => depth -= 1,
            _ if depth > 0 => {}
            [Sign(','), Text("r" | "rb" | "rt"), Sign(',' | ')'), ..]
            | [Sign(','), Name("encoding" | "errors" | "newline"), Sign('='), ..] => {}
            [Sign(',' | '*') | Name("mode"), ..] => return false,
            _ => {}
        }
    }
    false
}

/// Splits code into tokens, with those in the braces of a format string. Gives `None` if a string does not end.
fn split<'a>(code: &'a str, is_python: bool, tokens: &mut Vec<Token<'a>>) -> Option<()> {
    let is_name = |c: char| c.is_alphanumeric() || c == '_';
    let mut rest = code;
    while let Some(first) = rest.chars().next() {
        let mut length = first.len_utf8();
        if is_name(first) {
            length = rest.find(|c| !is_name(c)).unwrap_or(rest.len());
            tokens.push(Token::Name(&rest[..length]));
        } else if rest.starts_with(if is_python { "#" } else { "//" }) {
            length = rest.find('\n').unwrap_or(rest.len());
        } else if matches!(first, '"' | '\'' | '`') {
            let triple = ["\"\"\"", "'''"].into_iter().find(|triple| is_python && rest.starts_with(triple));
            let quote = triple.unwrap_or(&rest[..1]);
            let (body, mut escaped) = (&rest[quote.len()..], false);
            let (end, _) = body.char_indices().find(|&(at, c)| {
                let ends = !escaped && body[at..].starts_with(quote);
                escaped = c == '\\' && !escaped;
                ends
            })?;
            let formats = first == '`' || matches!(tokens.last(), Some(Token::Name("f" | "F" | "rf" | "fr")));
            tokens.push(Token::Text(&body[..end]));
            for field in body[..end].split('{').skip(1).filter(|_| formats) {
                split(field.rsplit_once('}').map_or(field, |(field, _)| field), is_python, tokens)?;
            }
            length = end + 2 * quote.len();
        } else if first == '\n' || !first.is_whitespace() {
            tokens.push(Token::Sign(first));
        }
        rest = &rest[length..];
    }
    Some(())
}

//! Secret files, by name.

use std::ffi::OsStr;

/// What a file's name suggests that it holds. [`mask`](crate::mask) has the last word, from the content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FileKind {
    /// `NAME=value` lines.
    Env,
    /// A private key, unless the content shows otherwise.
    Key,
    /// A name that keys share with ordinary files, so secret only if the content looks like a key.
    PossibleKey,
    /// A tool's settings, which may include a credential.
    ToolConfig,
    /// JSON that may include a credential.
    Json,
    /// The same, under a name that translations and design tokens also have.
    PossibleJson,
    /// Nothing but credentials: a key store or a password file.
    Store,
}

/// Lower-case names, in which one `*` stands for any text. The first match decides.
#[rustfmt::skip]
const NAMES: &[(Option<FileKind>, &[&str])] = &[
    (None, &[
        "*.pub", "*.d.ts",
        "*.example", "*.sample", "*.template", "*.dist", "*.tmpl", "*.tpl", "*.schema",
        "*-example", "*-sample", "*-template", "*_example", "*_sample", "*_template",
        "example.env", "sample.env", "template.env", "dist.env", "*.example.env", "*.sample.env", "*.template.env",
    ]),
    (Some(FileKind::Env), &[
        ".env", ".env.*", ".env-*", ".env_*", ".env~", "*.env", ".envrc", ".envrc.*", ".flaskenv", ".dev.vars",
        ".dev.vars.*", ".secrets", ".env *", "#.env*",
    ]),
    // Source files, such as `id_token_test.go`.
    (None, &[
        "*.c", "*.cc", "*.cpp", "*.cs", "*.go", "*.h", "*.java", "*.js", "*.kt", "*.md", "*.php", "*.py", "*.rb",
        "*.rs", "*.sh", "*.swift", "*.ts", "*.tsx",
    ]),
    (Some(FileKind::Key), &[
        "id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*", "*_rsa", "*_dsa", "*_ecdsa", "*_ed25519",
        "*.pem", "*.key", "*.p8", "*.pk8", "*.ppk",
    ]),
    (Some(FileKind::PossibleKey), &["id_*", "*_key", "*-key", "*.asc", "*.pem.bak", "*.key.bak", "*.ovpn"]),
    (Some(FileKind::ToolConfig), &[".npmrc", ".yarnrc", ".yarnrc.yml", ".pypirc", "pip.conf", ".my.cnf", ".s3cfg"]),
    (Some(FileKind::Json), &[
        "credentials*.json", "*credentials.json", "service-account*.json", "service_account*.json",
        "serviceaccount*.json", "*service-account.json", "*service_account.json", "client_secret*.json",
        "*-key.json", "*_key.json", "keyfile.json", "secrets.json", "*.secrets.json", ".dockercfg",
        "local.settings.json",
    ]),
    (Some(FileKind::PossibleJson), &["auth.json", "key.json", "token.json"]),
    (Some(FileKind::Store), &[
        "*.p12", "*.pfx", "*.jks", "*.jceks", "*.keystore", "*.kdbx", "*.keytab",
        ".netrc", "_netrc", ".pgpass", ".htpasswd", ".git-credentials", ".vault-token", ".vault_pass*",
        "credentials", "credentials.toml", "credentials.yml", "credentials.yaml",
        "secrets.toml", "secrets.yml", "secrets.yaml", "kubeconfig", "*.kubeconfig",
    ]),
];

impl FileKind {
    /// The kind of secret file that this name suggests, in any letter case.
    pub fn of(file_name: impl AsRef<OsStr>) -> Option<Self> {
        let name = file_name.as_ref().as_encoded_bytes();
        NAMES.iter().find(|(_, patterns)| patterns.iter().any(|pattern| matches(pattern.as_bytes(), name)))?.0
    }
}

/// Compares from both ends towards the `*`, so that most names are ruled out by one byte.
fn matches(pattern: &[u8], name: &[u8]) -> bool {
    if pattern.last().is_some_and(|&last| last != b'*' && Some(last) != name.last().map(u8::to_ascii_lowercase)) {
        return false;
    }
    let same = |(wanted, byte): &(&u8, &u8)| **wanted != b'*' && **wanted == byte.to_ascii_lowercase();
    let head = pattern.iter().zip(name).take_while(same).count();
    match &pattern[head..] {
        [] => head == name.len(),
        [b'*', tail @ ..] => tail.iter().rev().zip(name[head..].iter().rev()).take_while(same).count() == tail.len(),
        _ => false,
    }
}

//! Reads the arguments that git gives `ssh`, and makes those of the user's own.

use toprope_policy::origin::{Address, Origin};

/// What git asks of `ssh`.
#[derive(Clone)]
pub struct Call {
    pub origin: Origin,
    user: Option<String>,
    /// `git-upload-pack 'team/app.git'`, or the like.
    pub command: String,
    /// The repository in `command`.
    pub path: String,
    pub protocol: Option<String>,
}

impl Call {
    /// `words` are the protocol's version and then the arguments.
    pub fn parse(words: &[String]) -> Option<Self> {
        let [protocol, options @ .., destination, command] = words else { return None };
        let options: Vec<_> = options.iter().map(String::as_str).filter(|word| !matches!(*word, "-4" | "-6")).collect();
        let port: u16 = match options.strip_prefix(&["-o", "SendEnv=GIT_PROTOCOL"]).unwrap_or(&options) {
            [] => 22,
            ["-p", port] => port.parse().ok()?,
            _ => return None,
        };
        let is_plain = |text: &str, punctuation: &str| {
            !text.is_empty()
                && !text.starts_with('-')
                && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
        };
        let (user, host) =
            destination.split_once('@').map_or((None, &**destination), |(user, host)| (Some(user), host));
        let (service, path) = command.strip_suffix('\'')?.split_once(" '")?;
        let fits = ["git-upload-pack", "git-receive-pack", "git-upload-archive"].contains(&service)
            && is_plain(path, "/._-~+@% ")
            && is_plain(host, "._-")
            && user.is_none_or(|user| is_plain(user, "._-"));
        fits.then_some(Self {
            origin: Address::parse(&format!("ssh://{host}:{port}")).ok()?.origin,
            user: user.map(str::to_owned),
            command: command.clone(),
            path: path.to_owned(),
            protocol: is_plain(protocol, "=").then(|| protocol.clone()),
        })
    }

    pub fn pushes(&self) -> bool {
        self.command.starts_with("git-receive-pack")
    }

    pub fn argv(&self, client: Vec<String>) -> Vec<String> {
        let options =
            ["BatchMode=yes", "ClearAllForwardings=yes", "SendEnv=GIT_PROTOCOL"].map(|option| format!("-o{option}"));
        let mut argv: Vec<_> = client.into_iter().chain(["-a", "-x", "-T"].map(String::from)).chain(options).collect();
        // Without it, the port in the user's own settings holds, as it does for git.
        argv.extend((!self.origin.has_usual_port()).then(|| format!("-p{}", self.origin.port())));
        argv.extend(self.user.as_ref().map(|user| format!("-l{user}")));
        argv.extend(["--".into(), self.origin.host().to_string(), self.command.clone()]);
        argv
    }
}

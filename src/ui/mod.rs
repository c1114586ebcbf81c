//! `toprope ui`: approvals, sessions, undo and grants on a page that only this user can reach.

mod api;
mod guard;
mod server;

use std::fs::File;
use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

use toprope_gate::approval::Attendant;
use toprope_gate::user_dirs;

use crate::approvals::Patience;
use crate::output::{Failure, Outcome, print, say};
use guard::Token;

/// Not looked up on the search path, where a workspace's own programs may come first.
const OPENER: &str = "/usr/bin/xdg-open";

#[derive(clap::Args)]
pub struct Args {
    /// Listen on this port of the loopback [default: any that is free]
    #[arg(long, value_name = "PORT")]
    port: Option<u16>,
    /// Open the page in your browser
    #[arg(long)]
    open: bool,
    #[command(flatten)]
    patience: Patience,
}

pub fn main(args: Args) -> Outcome {
    let (log, state) = (crate::audit::open()?, user_dirs()?.state);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, args.port.unwrap_or(0))).map_err(|error| {
        Failure::Invalid(format!("cannot listen on that port: {error}; choose another with --port"))
    })?;
    let (address, token) = (listener.local_addr()?, Token::new());
    let attendant = Attendant::serving(&state, args.patience.wait(), address.port())?;
    // A browser sends the fragment nowhere.
    let link = format!("http://{address}/#{token}");
    // Not through `print`, which would redact it.
    writeln!(io::stdout(), "The console is at {link}")?;
    let wait = humantime::format_duration(args.patience.wait());
    print(format_args!("Keep that link to yourself. Asks from runs without a terminal wait there for {wait}."))?;
    if args.open
        && let Err(error) = open_browser(&state, &link)
    {
        say(format_args!("cannot start {OPENER}: {error}; paste the link into your browser"));
    }
    match server::serve(listener, token, api::Api { state, log, attendant })? {}
}

/// Any user can read a program's arguments, so the browser is given a private file that leads to the link.
fn open_browser(state: &Path, link: &str) -> io::Result<()> {
    let path = state.join("console.html");
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&path)?;
    write!(file, r#"<!doctype html><meta http-equiv="refresh" content="0;url={link}"><title>toprope</title>"#)?;
    let mut opener = Command::new(OPENER).arg(path).stdin(Stdio::null()).stdout(Stdio::null()).spawn()?;
    std::thread::spawn(move || opener.wait());
    Ok(())
}

//! `toprope completions` and `toprope man`, both made from the command line's own definition.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::CommandFactory;

use crate::Cli;
use crate::output::{Failure, Outcome};

#[derive(clap::Args)]
pub struct CompletionsArgs {
    shell: clap_complete::Shell,
}

#[derive(clap::Args)]
pub struct ManArgs {
    /// Write a page for each command here, in place of printing the main page
    directory: Option<PathBuf>,
}

pub fn completions(args: CompletionsArgs) -> Outcome {
    // The generator panics when it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "toprope", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}

pub fn man(args: ManArgs) -> Outcome {
    match args.directory {
        Some(dir) => std::fs::create_dir_all(&dir)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), &dir))
            .map_err(|error| Failure::Invalid(format!("cannot write to {}: {error}", dir.display())))?,
        None => clap_mangen::Man::new(Cli::command()).render(&mut std::io::stdout())?,
    }
    Ok(ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[test]
    fn each_command_that_people_type_has_examples_that_parse() {
        let top = Cli::command();
        for command in top.get_subcommands().filter(|command| command.get_name() != "launch").chain([&top]) {
            let help = command.get_after_help().unwrap_or_else(|| panic!("{command} has no example")).to_string();
            for example in help.lines().skip(1) {
                let parsed = Cli::try_parse_from(shlex::split(example).expect("a shell line"));
                assert_eq!(parsed.err().map(|error| error.to_string()), None, "{example}");
            }
        }
    }
}

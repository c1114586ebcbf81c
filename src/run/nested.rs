//! `toprope run` inside a sandbox, where the toprope outside decides the command and starts it.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::ExitCode;

use toprope_gate::nested::{self, Form, Run, Visit};
use toprope_gate::policy::Overrides;
use toprope_gate::{Options, Refusal};

use super::Args;
use super::report_file::ReportFile;
use crate::output::{Failure, Outcome, say};

pub fn main(args: &Args, options: Options) -> Outcome {
    let Overrides { mode, read, write, env, network, front: _, limits, boundary, dry_run, only_resolved: _ } =
        options.overrides;
    let widens = !read.is_empty() || !write.is_empty() || network != Default::default();
    if widens || options.policy.is_some() || options.workspace.is_some() || boundary.wanted.is_some() {
        say(
            "denied: inside a sandbox, the workspace, the policy and the grants are the outer run's; give this option to that one",
        );
        return Ok(ExitCode::from(126));
    }
    if dry_run || args.verify.is_some() {
        return Err(Failure::Invalid(
            "--dry-run and --verify do not work inside a sandbox; give them to the outer run".into(),
        ));
    }
    let form = args.request.form()?;
    let file = args.report.as_deref().map(ReportFile::prepare).transpose()?;
    let run = Run { program: on_search_path(&form), form, mode, limits, env };
    let answer = nested::visit(Visit::Run(run.into()), |line| say(line)).map_err(Refusal::from)?;
    file.zip(answer.report).into_iter().for_each(|(file, report)| file.write(&report));
    Ok(ExitCode::from(answer.exit_status))
}

fn on_search_path(form: &Form) -> Option<PathBuf> {
    let Form::Argv(argv) = form else { return None };
    let name = argv.first().filter(|name| !name.as_encoded_bytes().contains(&b'/'))?;
    let runs =
        |path: &PathBuf| path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0);
    std::env::split_paths(&std::env::var_os("PATH")?).map(|dir| dir.join(name)).find(runs)
}

//! The options that limit a run.

use std::num::NonZeroU32;
use std::time::Duration;

use toprope_gate::policy::grant::{Limits, parse_duration, parse_size};

#[derive(clap::Args, Clone, Copy)]
#[group(skip)]
#[command(next_help_heading = "Limits")]
pub struct Args {
    /// End the command after this long, such as 30s or 5m
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// End it if it holds more memory than this, such as 512MiB
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory: Option<u64>,
    /// End it if it has more processes and threads than this at once
    #[arg(long, value_name = "N")]
    processes: Option<NonZeroU32>,
    /// Let it use this many processors
    #[arg(long, value_name = "N")]
    cpus: Option<NonZeroU32>,
    /// End any process that has computed for this long
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    cpu_time: Option<Duration>,
    /// End any process that makes a file larger than this
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    file_size: Option<u64>,
    /// End it if it prints more than this; its output then goes through pipes
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    output: Option<u64>,
    /// End the session once no command has run in it for this long [default: 30m]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    idle: Option<Duration>,
}

impl From<Args> for Limits {
    fn from(Args { timeout, memory, processes, cpus, cpu_time, file_size, output, idle }: Args) -> Self {
        Self { timeout, memory, processes, cpus, cpu_time, file_size, output, idle }
    }
}

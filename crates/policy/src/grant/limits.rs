//! Bounds on what one run may use.

use std::num::NonZeroU32;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// `None` leaves a resource as the caller has it. Sizes are in bytes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Limits {
    /// Wall-clock time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Duration>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<u64>,
    /// Processes and threads alive at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub processes: Option<NonZeroU32>,
    /// Processors in use at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpus: Option<NonZeroU32>,
    /// Processor time of any one process.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_time: Option<Duration>,
    /// The size of any one file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file_size: Option<u64>,
    /// Standard output and standard error together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<u64>,
    /// How long its session lasts once no command runs in it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle: Option<Duration>,
}

impl Limits {
    /// The tighter of each pair of bounds.
    pub fn tightened(self, other: Self) -> Self {
        fn least<T: Ord>(a: Option<T>, b: Option<T>) -> Option<T> {
            a.into_iter().chain(b).min()
        }
        Self {
            timeout: least(self.timeout, other.timeout),
            memory: least(self.memory, other.memory),
            processes: least(self.processes, other.processes),
            cpus: least(self.cpus, other.cpus),
            cpu_time: least(self.cpu_time, other.cpu_time),
            file_size: least(self.file_size, other.file_size),
            output: least(self.output, other.output),
            idle: least(self.idle, other.idle),
        }
    }
}

/// A time above zero, such as `30s`.
pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let time = humantime::parse_duration(text.trim()).ok().filter(|time| !time.is_zero());
    time.ok_or("expected a time above zero with its unit, such as \"30s\" or \"10m\"")
}

/// A size above zero in bytes, from text such as `512MiB`.
pub fn parse_size(text: &str) -> Result<u64, &'static str> {
    let size = text.trim().parse::<bytesize::ByteSize>().ok().filter(|size| size.0 > 0);
    size.map(|size| size.0).ok_or("expected a size above zero, such as \"512MiB\"")
}

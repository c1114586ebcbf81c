//! The processor's own clock.

/// The rate of the time-stamp counter, measured over a tenth of a second. `None` on a processor that has none.
pub fn counter_kilohertz() -> Option<u64> {
    #[cfg(target_arch = "x86_64")]
    {
        let sample = || {
            // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
            let ticks = || unsafe { std::arch::x86_64::_rdtsc() };
            let readings = (0..8).map(|_| (ticks(), std::time::Instant::now(), ticks()));
            // The one that was least disturbed.
            readings.min_by_key(|(before, _, after)| after.wrapping_sub(*before)).map(|(ticks, time, _)| (ticks, time))
        };
        let (first, start) = sample()?;
        std::thread::sleep(std::time::Duration::from_millis(100));
        let (last, end) = sample()?;
        u64::try_from(u128::from(last.wrapping_sub(first)) * 1_000_000 / (end - start).as_nanos()).ok()
    }
    #[cfg(not(target_arch = "x86_64"))]
    None
}

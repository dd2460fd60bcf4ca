//! What the kernel knows of the hardware and of a process.

use std::thread::available_parallelism;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use procfs::process::Process;
use procfs::{CpuInfo, Current, LoadAverage, Meminfo};
use tokio::time::sleep;
use walrelay_tests::PATIENCE;

pub fn describe() -> Result<String> {
    Ok(format!(
        "{} cores of {}, {} GiB, Linux {}, load average {:.1} at the start",
        available_parallelism()?,
        CpuInfo::current()?
            .model_name(0)
            .unwrap_or("an unnamed CPU"),
        Meminfo::current()?.mem_total >> 30,
        procfs::sys::kernel::Version::current().map(|it| format!("{}.{}", it.major, it.minor))?,
        LoadAverage::current()?.one,
    ))
}

/// User and system time of all threads, also of those that have ended.
pub fn cpu_time(process: u32) -> Result<Duration> {
    let clock = clock_getcpuclockid(Pid::from_raw(process.cast_signed()))?;
    Ok(clock.now()?.into())
}

/// The same with that of its children, whether they have ended or not.
pub fn family_cpu_time(process: u32) -> Result<Duration> {
    let parent = Process::new(process.cast_signed())?;
    let (stat, children) = (parent.stat()?, parent.task_main_thread()?.children()?);
    let ended = (stat.cutime + stat.cstime) as f64 / procfs::ticks_per_second() as f64;
    let running: Duration = children.into_iter().flat_map(cpu_time).sum();
    Ok(cpu_time(process)? + running + Duration::from_secs_f64(ended))
}

/// The share of one core that a process uses during the next `span`.
pub async fn cpu_share(process: u32, span: Duration) -> Result<f64> {
    let (began, before) = (Instant::now(), cpu_time(process)?);
    sleep(span).await;
    Ok((cpu_time(process)? - before).div_duration_f64(began.elapsed()))
}

pub async fn wait_until_idle(process: u32) -> Result<()> {
    let began = Instant::now();
    while cpu_share(process, Duration::from_millis(200)).await? > 0.05 {
        ensure!(began.elapsed() < PATIENCE, "process {process} stays busy");
    }
    Ok(())
}

/// The most that was ever resident, in millions of bytes.
pub fn peak_megabytes(process: u32) -> Result<f64> {
    let kibibytes = Process::new(process.cast_signed())?.status()?.vmhwm;
    Ok(kibibytes.context("the process has ended")? as f64 * 1024.0 / 1e6)
}

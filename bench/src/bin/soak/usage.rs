//! The resource use of a process, from `/proc`.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, fs};

use anyhow::{Context, Result};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

#[derive(Clone, Copy)]
pub(crate) struct ResourceUsage {
    pub(crate) megabytes: f64,
    pub(crate) peak_megabytes: f64,
    pub(crate) descriptors: usize,
    pub(crate) threads: usize,
    /// Includes zombie processes.
    pub(crate) children: usize,
    pub(crate) cpu: Duration,
}

impl ResourceUsage {
    pub(crate) fn from_pid(process_id: u32) -> Result<Self> {
        Ok(Self {
            megabytes: read_megabytes(process_id, "VmRSS:")?,
            peak_megabytes: read_peak_megabytes(process_id)?,
            descriptors: fs::read_dir(format!("/proc/{process_id}/fd"))?.count(),
            threads: read_status_field(process_id, "Threads:")?,
            children: list_children(process_id)?.len(),
            cpu: clock_getcpuclockid(to_pid(process_id))?.now()?.into(),
        })
    }
}

impl fmt::Display for ResourceUsage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { megabytes, descriptors, threads, children, .. } = self;
        write!(f, "{megabytes:.1} MB, {descriptors} descriptors, {threads} threads, ")?;
        write!(f, "{children} child processes")
    }
}

pub(crate) fn read_peak_megabytes(process_id: u32) -> Result<f64> {
    read_megabytes(process_id, "VmHWM:")
}

fn read_megabytes(process_id: u32, field: &str) -> Result<f64> {
    Ok(read_status_field(process_id, field)? as f64 * 1024e-6)
}

fn read_status_field(process_id: u32, field: &str) -> Result<usize> {
    let status = fs::read_to_string(format!("/proc/{process_id}/status"))?;
    let value = status.lines().find_map(|line| line.strip_prefix(field));
    Ok(value.context("the process has exited")?.trim_end_matches("kB").trim().parse()?)
}

/// Lists the paths of the files below `directory`, at any depth.
pub(crate) fn list_files(directory: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        files.extend(if path.is_dir() { list_files(&path)? } else { vec![path] });
    }
    Ok(files)
}

pub(crate) fn list_children(parent: u32) -> Result<Vec<u32>> {
    let line = format!("\nPPid:\t{parent}\n");
    let is_child = |id: &u32| {
        fs::read_to_string(format!("/proc/{id}/status")).is_ok_and(|status| status.contains(&line))
    };
    let ids =
        fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    Ok(ids.filter(is_child).collect())
}

pub(crate) fn to_pid(process_id: u32) -> Pid {
    Pid::from_raw(process_id.cast_signed())
}

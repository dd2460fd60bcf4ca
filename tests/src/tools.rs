//! Finds the programs that test the monitoring and the deployments, and installs them if they are missing.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::install::{
    announce, apt_install, cache, conda_install, is_complete, lock, on_path, run,
};

/// conda-forge's Prometheus lacks it. Debian's is only unpacked, since installing it starts a server.
pub fn promtool() -> Result<PathBuf> {
    const UNPACK: &str = "(apt-get -qq download promtool 2>/dev/null || apt-get -qq download prometheus) \
        && dpkg-deb --extract ./*.deb . && mv usr/bin/promtool \"$0\"";
    let cached = cache()?.join("promtool");
    let find = || {
        on_path("promtool")
            .next()
            .or_else(|| cached.is_file().then(|| cached.clone()))
    };
    provide("promtool", find, || {
        announce(&format!(
            "promtool is not installed. Unpacking Debian's as {}.",
            cached.display()
        ));
        // Updates the lists of packages.
        apt_install(&[])?;
        let folder = tempfile::tempdir()?;
        run(Command::new("/bin/sh")
            .args(["-c", UNPACK])
            .arg(&cached)
            .current_dir(&folder))
    })
}

/// Chromium and chromedriver.
pub fn chromium() -> Result<(PathBuf, PathBuf)> {
    let find = || {
        on_path("chromium")
            .next()
            .zip(on_path("chromedriver").next())
    };
    provide("chromium and chromedriver", find, || {
        announce(
            "Chromium is not installed. Installing chromium and chromium-driver with apt-get.",
        );
        apt_install(&["chromium", "chromium-driver"])
    })
}

/// A program of a conda-forge package, such as `etcd=3.4`, or else the one on the PATH.
pub fn from_conda_forge(package: &str, program: &str) -> Result<PathBuf> {
    let prefix = cache()?.join(package.replace('=', "-"));
    let micromamba = on_path("micromamba").next();
    let find = || match micromamba {
        _ if is_complete(&prefix) => Some(prefix.join("bin").join(program)),
        Some(_) => None,
        None => on_path(program).next(),
    };
    provide(&format!("micromamba or {program}"), find, || {
        let micromamba = micromamba.as_ref().context("nothing can install it")?;
        announce(&format!(
            "Installing {package} from conda-forge into {}.",
            prefix.display()
        ));
        conda_install(micromamba, package, &prefix)
    })
}

fn provide<T>(
    what: &str,
    find: impl Fn() -> Option<T>,
    install: impl FnOnce() -> Result<()>,
) -> Result<T> {
    let _lock = lock()?;
    let advice = || format!("put {what} on the PATH");
    if find().is_none() {
        install().with_context(advice)?;
    }
    find().with_context(advice)
}

//! Finds what runs the examples, and installs it if it is missing.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::install::{announce, apt_install, cache, lock, run};

/// PHP with PDO for Postgres and with php-amqplib.
pub fn php() -> Result<PathBuf> {
    let probe = "require 'PhpAmqpLib/autoload.php'; exit((int) !extension_loaded('pdo_pgsql'));";
    let _lock = lock()?;
    if !succeeds("php", &["-r", probe]) {
        install_from_apt(&["php-cli", "php-pgsql", "php-amqplib"])?;
        ensure!(
            succeeds("php", &["-r", probe]),
            "the php on the PATH lacks pdo_pgsql or php-amqplib; put Debian's first"
        );
    }
    Ok("php".into())
}

/// The Python of a cached virtualenv that has the packages of this requirements file.
pub fn python(requirements: &Path) -> Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    fs::read(requirements)?.hash(&mut hasher);
    let home = cache()?.join(format!("virtualenv-{:x}", hasher.finish()));
    let (python, complete) = (home.join("bin/python"), home.join("complete"));
    let _lock = lock()?;
    if complete.exists() && python.exists() {
        return Ok(python);
    }
    if !succeeds("python3", &["-c", "import ensurepip"]) {
        install_from_apt(&["python3-venv"])?;
    }
    announce(&format!(
        "The examples' Python packages are not installed. Installing them from PyPI into {}.",
        home.display()
    ));
    run(Command::new("python3")
        .args(["-m", "venv", "--clear"])
        .arg(&home))?;
    run(Command::new(&python)
        .args(["-m", "pip", "install", "--quiet"])
        .args(["--disable-pip-version-check", "--requirement"])
        .arg(requirements))?;
    File::create(complete)?;
    Ok(python)
}

fn succeeds(program: &str, arguments: &[&str]) -> bool {
    let output = Command::new(program).args(arguments).output();
    output.is_ok_and(|output| output.status.success())
}

fn install_from_apt(packages: &[&str]) -> Result<()> {
    let names = packages.join(", ");
    announce(&format!(
        "The examples need {names}. Installing with apt-get."
    ));
    apt_install(packages).with_context(|| format!("apt-get failed; install {names} by hand"))
}

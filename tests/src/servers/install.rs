//! Finds the servers' programs, and installs them if there are none.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use anyhow::{Context, Result, ensure};
use nix::unistd::geteuid;

/// A kind of server.
pub struct Product {
    pub name: &'static str,
    /// The environment variable that asks for a version.
    pub variable: &'static str,
    oldest: &'static str,
    newest: &'static str,
    /// Its name on conda-forge and in Debian.
    package: &'static str,
    is_on_conda_forge: bool,
    /// The server, relative to an installation's home.
    program: &'static str,
    /// The home, relative to a conda prefix.
    conda_home: &'static str,
    /// The folder whose entries are homes, one a version, when apt installs it.
    debian_homes: &'static str,
    version_at: fn(&Path) -> Option<String>,
}

pub const POSTGRES: Product = Product {
    name: "PostgreSQL",
    variable: "TEST_POSTGRES",
    oldest: "14",
    newest: "18",
    package: "postgresql",
    is_on_conda_forge: true,
    program: "bin/postgres",
    conda_home: "",
    debian_homes: "/usr/lib/postgresql",
    version_at: |home| printed_version(&home.join("bin/postgres")),
};

pub const RABBITMQ: Product = Product {
    name: "RabbitMQ",
    variable: "TEST_RABBITMQ",
    oldest: "3.10",
    newest: "4.2",
    package: "rabbitmq-server",
    is_on_conda_forge: true,
    program: "sbin/rabbitmq-server",
    conda_home: "lib/rabbitmq",
    debian_homes: "/usr/lib/rabbitmq/lib",
    version_at: |home| {
        entries(&home.join("plugins")).find_map(|plugin| {
            Some(
                plugin
                    .file_name()?
                    .to_str()?
                    .strip_prefix("rabbit-")?
                    .to_owned(),
            )
        })
    },
};

pub const PGBOUNCER: Product = Product {
    name: "PgBouncer",
    variable: "TEST_PGBOUNCER",
    oldest: "1.16",
    newest: "1.24",
    package: "pgbouncer",
    is_on_conda_forge: false,
    program: "sbin/pgbouncer",
    conda_home: "",
    debian_homes: "",
    version_at: |home| printed_version(&home.join("sbin/pgbouncer")),
};

/// One installed version of a server.
#[derive(Clone, Debug)]
pub struct Installation {
    pub home: PathBuf,
    pub version: String,
}

impl Installation {
    pub fn major(&self) -> u32 {
        numbers(&self.version).first().copied().unwrap_or(0)
    }

    pub fn is_at_least(&self, version: &str) -> bool {
        numbers(&self.version) >= numbers(version)
    }
}

impl Product {
    /// The version that the environment asks for, or else the newest; installed if need be.
    pub fn chosen(&self) -> Result<Installation> {
        self.provide(env::var(self.variable).ok().as_deref())
    }

    /// The `wanted` version and no other, or else the newest; installed if need be.
    pub fn provide(&self, wanted: Option<&str>) -> Result<Installation> {
        if let Some(wanted) = wanted {
            let valid = wanted.split('.').all(|part| part.parse::<u32>().is_ok());
            let Self {
                name,
                oldest,
                newest,
                ..
            } = self;
            ensure!(
                valid && self.supports(wanted),
                "{wanted:?} is not a supported version of {name}; choose {oldest} to {newest}"
            );
        }
        let cache = cache()?;
        if let Some(found) = self.find(wanted, &cache) {
            return Ok(found);
        }
        let _lock = lock()?;
        if self.find(wanted, &cache).is_none() {
            match on_path("micromamba").find(|_| self.is_on_conda_forge) {
                Some(micromamba) => self.install_from_conda(&micromamba, wanted, &cache)?,
                None => self.install_from_apt(wanted)?,
            }
        }
        self.find(wanted, &cache).with_context(|| {
            let version = wanted.unwrap_or(self.newest);
            format!(
                "{} {version} is still missing; put it or micromamba on the PATH",
                self.name
            )
        })
    }

    fn supports(&self, version: &str) -> bool {
        numbers(version) >= numbers(self.oldest)
    }

    fn find(&self, wanted: Option<&str>, cache: &Path) -> Option<Installation> {
        let cached = entries(cache)
            .filter(|prefix| is_complete(prefix))
            .map(|prefix| prefix.join(self.conda_home));
        let program = self.program.rsplit('/').next()?;
        let on_path = on_path(program)
            .filter_map(|program| Some(program.canonicalize().ok()?.parent()?.parent()?.into()));
        cached
            .chain(entries(self.debian_homes.as_ref()))
            .chain(on_path)
            .chain([PathBuf::from("/usr")])
            .filter(|home| home.join(self.program).is_file() && servers_can_enter(home))
            .filter_map(|home| {
                Some(Installation {
                    version: (self.version_at)(&home)?,
                    home,
                })
            })
            .filter(|found| self.supports(&found.version))
            .filter(|found| {
                wanted.is_none_or(|it| numbers(&found.version).starts_with(&numbers(it)))
            })
            .max_by_key(|found| numbers(&found.version))
    }

    fn install_from_conda(
        &self,
        micromamba: &Path,
        wanted: Option<&str>,
        cache: &Path,
    ) -> Result<()> {
        let version = wanted.unwrap_or(self.newest);
        let prefix = cache.join(format!("{}-{version}", self.package));
        announce(&format!(
            "{} {version} is not installed. Installing it from conda-forge into {}.",
            self.name,
            prefix.display()
        ));
        conda_install(micromamba, &format!("{}={version}", self.package), &prefix)
    }

    fn install_from_apt(&self, wanted: Option<&str>) -> Result<()> {
        let Self { name, package, .. } = self;
        ensure!(
            on_path("apt-get").next().is_some(),
            "{name} is not installed, and there is neither micromamba nor apt-get to install it with"
        );
        let package = match wanted {
            None => package.to_string(),
            Some(version) if *name == POSTGRES.name => format!("{package}-{version}"),
            Some(version) => format!("{package}={version}.*"),
        };
        announce(&format!(
            "{name} is not installed. Installing {package} with apt-get, which may also start it \
             as a system service."
        ));
        apt_install(&[&package])
            .context("apt-get could not install it; with micromamba on the PATH any version can be")
    }
}

pub(crate) fn conda_install(micromamba: &Path, package: &str, prefix: &Path) -> Result<()> {
    if prefix.exists() {
        fs::remove_dir_all(prefix)?;
    }
    // Whatever the caller's umask, the servers' user has to read the result.
    run(Command::new("/bin/sh")
        .args(["-c", r#"umask 022; exec "$@""#, "sh"])
        .arg(micromamba)
        .args(["create", "--yes", "--quiet", "--override-channels"])
        .args(["--channel", "conda-forge", "--prefix"])
        .arg(prefix)
        .arg(package))
}

pub(crate) fn apt_install(packages: &[&str]) -> Result<()> {
    let apt = || {
        let mut command = Command::new(if geteuid().is_root() { "env" } else { "sudo" });
        command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]);
        command.args(["-o", "DPkg::Lock::Timeout=120"]);
        command
    };
    run(apt().arg("update"))?;
    run(apt()
        .args(["install", "--no-install-recommends"])
        .args(packages))
}

/// The folder of conda prefixes. Its name is predictable and programs in it get run, so nobody
/// else may be able to write there.
pub(crate) fn cache() -> Result<PathBuf> {
    let user = geteuid().as_raw();
    let path = PathBuf::from(format!("/var/tmp/walrelay-servers-{user}"));
    if DirBuilder::new().mode(0o755).create(&path).is_ok() {
        fs::set_permissions(&path, Permissions::from_mode(0o755))?;
    }
    let found = fs::symlink_metadata(&path).with_context(|| format!("cannot make {path:?}"))?;
    ensure!(
        found.is_dir() && found.uid() == user && found.mode() & 0o022 == 0,
        "{path:?} is not a folder that only this user can write to; remove it"
    );
    Ok(path)
}

/// micromamba writes the request into the history once every package is linked.
pub(crate) fn is_complete(prefix: &Path) -> bool {
    fs::read_to_string(prefix.join("conda-meta/history"))
        .is_ok_and(|history| history.contains("# update specs"))
}

/// Root's servers run as another user, to whom a folder such as /root is closed.
fn servers_can_enter(home: &Path) -> bool {
    let open_to_all = |folder: &Path| folder.metadata().is_ok_and(|found| found.mode() & 1 == 1);
    !geteuid().is_root() || home.ancestors().all(open_to_all)
}

fn printed_version(program: &Path) -> Option<String> {
    let output = Command::new(program).arg("--version").output().ok()?;
    let text = String::from_utf8(output.stdout).ok()?;
    let version = text
        .split_whitespace()
        .find(|word| !numbers(word).is_empty());
    version.map(str::to_owned)
}

fn numbers(version: &str) -> Vec<u32> {
    version
        .split(|c: char| !c.is_ascii_digit())
        .map_while(|part| part.parse().ok())
        .collect()
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
}

pub(crate) fn on_path(program: &str) -> impl Iterator<Item = PathBuf> {
    let folders: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    folders
        .into_iter()
        .map(move |folder| folder.join(program))
        .filter(|path| path.is_file())
}

/// Unlike `eprintln!`, this is not captured by the test runner.
pub(crate) fn announce(notice: &str) {
    let _ = writeln!(io::stderr(), "{notice}");
}

pub(crate) fn run(command: &mut Command) -> Result<()> {
    let status = command.stdout(io::stderr()).status();
    let status = status.with_context(|| format!("cannot start {:?}", command.get_program()))?;
    ensure!(status.success(), "{command:?} failed, {status}");
    Ok(())
}

/// So that tests that start together install once.
pub(crate) fn lock() -> Result<File> {
    let lock = File::create(cache()?.join("lock"))?;
    lock.lock()?;
    Ok(lock)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Lays out what marks a conda prefix with a version of RabbitMQ that exists nowhere else.
    fn prefix(cache: &Path, version: &str, history: &str) {
        let prefix = cache.join(version);
        let home = prefix.join(RABBITMQ.conda_home);
        fs::create_dir_all(home.join(format!("plugins/rabbit-{version}"))).unwrap();
        fs::create_dir_all(home.join("sbin")).unwrap();
        fs::create_dir_all(prefix.join("conda-meta")).unwrap();
        fs::write(home.join(RABBITMQ.program), "").unwrap();
        fs::write(prefix.join("conda-meta/history"), history).unwrap();
    }

    #[test]
    fn only_a_finished_install_of_the_wanted_version_is_found() {
        let cache = tempfile::tempdir_in("/var/tmp").unwrap();
        fs::set_permissions(&cache, Permissions::from_mode(0o755)).unwrap();
        prefix(cache.path(), "90.9.1", "# update specs: []");
        prefix(cache.path(), "90.10.1", "# update specs: []");
        prefix(cache.path(), "91.0.0", "");
        let find = |wanted| {
            RABBITMQ
                .find(wanted, cache.path())
                .map(|found| found.version)
        };

        assert_eq!(find(None).as_deref(), Some("90.10.1"));
        assert_eq!(find(Some("90.9")).as_deref(), Some("90.9.1"));
        assert_eq!(find(Some("90.1")), None);
        assert_eq!(find(Some("91.0")), None);
    }

    #[test]
    fn an_unsupported_version_is_refused_before_anything_is_installed() {
        for version in ["13", "latest", "18/..", ""] {
            let error = POSTGRES.provide(Some(version)).unwrap_err().to_string();
            assert!(error.contains("choose 14 to 18"), "{error}");
        }
    }
}

//! What docker/ deploys. No container engine takes part: the binary runs as each file describes it.

mod chart;
mod cluster;
mod compose;
mod kubelet;

use std::process::Command;

use serde_json::Value;
use walrelay_tests::tools::from_conda_forge;
use walrelay_tests::{Invocation, Scratch};

/// A program that sees none of the user's own configuration, and so none of their clusters.
fn tool(package: &str, program: &str, home: &Scratch) -> Command {
    let found = from_conda_forge(package, program).unwrap_or_else(|error| panic!("{error:#}"));
    let mut command = Command::new(found);
    command.env_clear().env("HOME", home.path());
    command.current_dir(home.path());
    command
}

fn text(value: &Value) -> &str {
    value
        .as_str()
        .unwrap_or_else(|| panic!("{value} is no text"))
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn invocation(arguments: &Value) -> Invocation {
    Invocation::new(&items(arguments).map(text).collect::<Vec<_>>())
}

//! The variables that stand for flags.

use walrelay_core::nearest;

use super::command;

const PREFIX: &str = "WALRELAY_";

pub fn variable(flag: &str) -> String {
    format!("{PREFIX}{}", flag.replace('-', "_").to_uppercase())
}

/// Unknown variables cannot be refused: Kubernetes sets `WALRELAY_PORT` and more for a service.
pub fn warn_of_mistyped_variables() {
    let command = command();
    let variables = command
        .get_arguments()
        .filter_map(|arg| arg.get_env()?.to_str());
    let known: Vec<&str> = variables
        .filter_map(|name| name.strip_prefix(PREFIX))
        .collect();
    for (name, _) in std::env::vars_os() {
        if let Some(name) = name.to_str().and_then(|name| name.strip_prefix(PREFIX))
            && !known.contains(&name)
            && let Some(near) = nearest(name, known.iter().copied())
        {
            tracing::warn!(
                "{PREFIX}{name} is no setting and is ignored; did you mean {PREFIX}{near}?"
            );
        }
    }
}

//! The pages in docs/, `completions` and `man`.

mod commands;
mod links;
mod pages;
mod samples;

use std::process::Command;

use walrelay_tests::{Invocation, Scratch};

pub use self::pages::{blocks, repository};

async fn printed(arguments: &[&str]) -> String {
    let command = Invocation::new(arguments).env("WALRELAY_BROKER_URL", "amqp://a:hunter2@b");
    let text = command.output().await.success().to_owned();
    assert!(!text.contains("hunter2"), "{text}");
    text
}

#[tokio::test]
async fn bash_completes_commands_flags_and_values() {
    let files = Scratch::new("completions");
    let script = files.write("walrelay.bash", printed(&["completions", "bash"]).await);
    let complete = r#"source "$0"; COMP_WORDS=(walrelay "$@"); COMP_CWORD=$#
        _walrelay walrelay "${COMP_WORDS[$#]}" "${COMP_WORDS[$# - 1]}"; echo "${COMPREPLY[@]}""#;
    for (typed, offered) in [
        ("dead-l", "dead-letters"),
        ("dead-letters di", "discard"),
        ("check --broker-pa", "--broker-password-file"),
        ("run --source p", "poll"),
    ] {
        let mut bash = Command::new("bash");
        let output = bash
            .args(["-c", complete, &script])
            .args(typed.split(' '))
            .output()
            .unwrap();
        let answer = String::from_utf8_lossy(&output.stdout);
        assert_eq!(answer.trim(), offered, "{output:?}");
    }
}

#[tokio::test]
async fn other_shells_get_a_script_and_an_unknown_one_gets_their_names() {
    for shell in ["zsh", "fish", "elvish", "powershell"] {
        let script = printed(&["completions", shell]).await;
        assert!(script.contains("dead-letters") && script.contains("database-url-file"));
    }
    let unknown = Invocation::new(&["completions", "csh"]).output().await;
    unknown.failure(2, &["bash", "zsh"]);
}

#[tokio::test]
async fn the_manual_has_every_command_and_every_flag_of_the_help() {
    let page = printed(&["man"]).await.replace(r"\-", "-");
    assert!(page.contains("\n.TH walrelay 1"), "{page}");
    for command in ["check", "dead-letters retry", "recover"] {
        assert!(
            page.contains(&format!(".SS \"walrelay {command}\"")),
            "{page}"
        );
        let arguments: Vec<_> = command.split(' ').chain(["--help"]).collect();
        let help = printed(&arguments).await;
        let starts = help
            .lines()
            .filter_map(|line| line.split_whitespace().next());
        for flag in starts.filter(|word| word.starts_with("--")) {
            let flag = flag.split('[').next().unwrap();
            assert!(
                page.contains(&format!(r"\fB{flag}")),
                "{flag} is not in:\n{page}"
            );
        }
    }
}

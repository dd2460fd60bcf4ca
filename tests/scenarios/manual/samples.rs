//! The settings that the manual shows.

use std::collections::BTreeSet;
use std::fs;

use walrelay_tests::{Invocation, Scratch};

use super::pages::{blocks, files, pages, repository};
use super::printed;

#[tokio::test]
async fn every_sample_of_a_configuration_loads() {
    let mut samples = Vec::new();
    for format in ["toml", "properties"] {
        for page in pages() {
            let found = blocks(&page, format).into_iter();
            samples.extend(found.map(|text| (page.clone(), format, text)));
        }
        for file in [files("examples", format), files("docker", format)].concat() {
            let text = fs::read_to_string(repository(&file)).unwrap();
            samples.push((file, format, text));
        }
    }
    assert!(samples.iter().any(|(place, ..)| place.ends_with(".md")));
    let scratch = Scratch::new("samples");
    for (place, format, text) in samples {
        let file = scratch.write(&format!("sample.{format}"), &text);
        // `sql` reads every setting, and connects to nothing.
        let output = Invocation::new(&["sql", "--config", &file]).output().await;
        assert_eq!(output.code, 0, "{place}:\n{text}\n{}", output.stderr);
    }
}

#[tokio::test]
async fn every_setting_is_in_the_manual() {
    let read = |page: &String| fs::read_to_string(repository(page)).unwrap();
    let manual: String = files("docs", ".md").iter().map(read).collect();
    let code = manual.split('`').skip(1).step_by(2);
    let words = code.flat_map(|code| code.split([' ', '=', '\n']));
    let named: BTreeSet<_> = words.map(|word| word.trim_start_matches("--")).collect();

    let help = printed(&["--help"]).await;
    let flag = |line| str::trim(line).strip_prefix("--")?.split([' ', '[']).next();
    let mut settings: Vec<_> = help.lines().filter_map(flag).collect();
    assert!(settings.contains(&"database-url"), "{help}");
    settings.retain(|setting| !named.contains(setting));
    assert!(settings.is_empty(), "{settings:?}");
}

//! Debezium Server's configuration, translated into walrelay's own settings.
//!
//! Each of its options is translated, or refused because it would change the messages, or has no
//! effect here and is reported as such.

mod properties;
mod sink;
mod source;
mod stream;
mod transforms;

use std::collections::BTreeMap;
use std::path::Path;

use self::properties::Properties;
use super::file::File;

/// Stands for a password in what is printed.
const MASK: &str = "PASSWORD";

#[derive(Default)]
pub struct Translation {
    pub file: File,
    /// The settings that hold a password, each with a mask in its place.
    pub masked: BTreeMap<&'static str, String>,
    /// The options that have no effect.
    pub unused: Vec<String>,
}

struct Translator<'a> {
    options: &'a Properties,
    /// Whether a flag or its variable gives this setting, and so stands in for an option.
    is_given: &'a dyn Fn(&str) -> bool,
    done: Translation,
}

/// Whether `config` is a properties file, or is absent while the environment describes a source.
pub fn is_meant(config: Option<&Path>) -> bool {
    match config {
        Some(path) => path
            .extension()
            .is_some_and(|extension| extension.eq_ignore_ascii_case("properties")),
        None => std::env::var_os("DEBEZIUM_SOURCE_CONNECTOR_CLASS").is_some(),
    }
}

pub fn translate(
    path: Option<&Path>,
    is_given: &dyn Fn(&str) -> bool,
) -> Result<Translation, String> {
    let options = &Properties::read(path)?;
    let mut translator = Translator {
        options,
        is_given,
        done: Translation::default(),
    };
    for (flag, value) in [
        ("format", "debezium"),
        ("order", "commit"),
        ("set-up", "at-start"),
        // Debezium writes nothing to the table, and gives no meaning to these columns.
        ("after-confirm", "keep"),
        ("status-column", ""),
    ] {
        translator.set(flag, value);
    }
    translator.listen()?;
    translator.sink()?;
    let chain = translator.transforms()?;
    translator.source(&chain)?;
    translator.done.unused = options.unused();
    Ok(translator.done)
}

impl Translator<'_> {
    /// Where Debezium Server answers its probes.
    fn listen(&mut self) -> Result<(), String> {
        let host = match self.options.get("quarkus.http.host")?.as_deref() {
            None => "0.0.0.0".to_owned(),
            Some("localhost") => "127.0.0.1".to_owned(),
            Some(host) => bracketed(host),
        };
        let port = self
            .options
            .get("quarkus.http.port")?
            .unwrap_or("8080".into());
        if self.options.switch("quarkus.http.host-enabled", true)? {
            self.set("listen", format!("{host}:{port}"));
        }
        Ok(())
    }

    fn set(&mut self, flag: &str, value: impl Into<String>) {
        self.done
            .file
            .settings
            .insert(flag.to_owned(), vec![value.into()]);
    }

    /// Sets the flag to the option's value, if it has one.
    fn copy(&mut self, key: &str, flag: &str) -> Result<(), String> {
        if let Some(value) = self.options.get(key)? {
            self.set(flag, value);
        }
        Ok(())
    }

    /// Sets the flag to what the option's value stands for. The first choice is the default.
    fn map(&mut self, key: &str, flag: &str, choices: &[(&str, &str)]) -> Result<(), String> {
        let value = self.options.choose(key, choices)?;
        self.set(flag, value);
        Ok(())
    }

    /// `write` puts the password, if there is one, into the setting's value.
    fn set_secret(
        &mut self,
        flag: &'static str,
        password: Option<&str>,
        write: impl Fn(Option<&str>) -> String,
    ) {
        self.set(flag, write(password));
        self.done
            .masked
            .extend(password.map(|_| (flag, write(Some(MASK)))));
    }
}

/// A host as it stands before a port.
fn bracketed(host: &str) -> String {
    if host.contains(':') && !host.starts_with('[') {
        format!("[{host}]")
    } else {
        host.to_owned()
    }
}

/// The one text that a regular expression is meant to match, if it has no operator but the dot.
fn literal(pattern: &str) -> Option<String> {
    let text = pattern
        .trim_start_matches('^')
        .trim_end_matches('$')
        .replace(r"\.", ".");
    (!text.contains(['\\', '*', '+', '?', '|', '(', '[', '{'])).then_some(text)
}

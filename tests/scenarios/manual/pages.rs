//! The Markdown pages, taken apart.

use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag};

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// The files under `folder` with this extension, from the repository's root.
pub fn files(folder: &str, extension: &str) -> Vec<String> {
    let mut found = Vec::new();
    for entry in fs::read_dir(repository(folder)).unwrap().flatten() {
        let path = format!("{folder}/{}", entry.file_name().display());
        if entry.path().is_dir() {
            found.extend(files(&path, extension));
        } else if path.ends_with(extension) {
            found.push(path);
        }
    }
    found
}

pub fn pages() -> Vec<String> {
    let at_the_root = ["README.md", "CHANGELOG.md"].map(String::from);
    [&at_the_root, &files("docs", ".md")[..]].concat()
}

pub fn parse(page: &str) -> Vec<Event<'static>> {
    let text = fs::read_to_string(repository(page)).unwrap();
    let events = Parser::new_ext(&text, Options::ENABLE_TABLES);
    events.map(Event::into_static).collect()
}

/// The text of each element whose opening tag is `wanted`.
pub fn texts(page: &str, wanted: impl Fn(&Tag) -> bool) -> Vec<String> {
    let (mut texts, mut events) = (Vec::new(), parse(page).into_iter());
    while let Some(event) = events.next() {
        if let Event::Start(tag) = event
            && wanted(&tag)
        {
            let inside = events
                .by_ref()
                .take_while(|it| *it != Event::End(tag.to_end()));
            let parts = inside.filter_map(|event| match event {
                Event::Text(text) | Event::Code(text) => Some(text.into_string()),
                _ => None,
            });
            texts.push(parts.collect());
        }
    }
    texts
}

pub fn blocks(page: &str, language: &str) -> Vec<String> {
    texts(page, |tag| {
        *tag == Tag::CodeBlock(CodeBlockKind::Fenced(language.into()))
    })
}

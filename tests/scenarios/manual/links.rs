//! Links between the pages.

use std::path::Path;

use pulldown_cmark::{Event, Tag};

use super::pages::{files, pages, parse, repository, texts};

#[test]
fn every_relative_link_leads_to_a_file_and_a_heading_that_exist() {
    let mut broken = Vec::new();
    for page in pages() {
        for link in links(&page).iter().filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = match file {
                "" => page.clone(),
                _ => Path::new(&page).with_file_name(file).display().to_string(),
            };
            if !repository(&target).exists()
                || !anchor.is_empty() && !anchors(&target).iter().any(|it| it == anchor)
            {
                broken.push(format!("{page}: {link}"));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_readme_leads_to_every_page() {
    let (mut unlisted, listed) = (files("docs", ".md"), links("README.md"));
    unlisted.retain(|page| !listed.contains(page));
    assert!(unlisted.is_empty(), "{unlisted:?}");
}

fn links(page: &str) -> Vec<String> {
    let destination = |event| match event {
        Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
            Some(dest_url.into_string())
        }
        _ => None,
    };
    parse(page).into_iter().filter_map(destination).collect()
}

/// As the usual renderers make them.
fn anchors(page: &str) -> Vec<String> {
    let headings = texts(page, |tag| matches!(tag, Tag::Heading { .. }));
    let anchor = |heading: &String| {
        let mut anchor = heading.to_lowercase().replace(' ', "-");
        anchor.retain(|c| c.is_alphanumeric() || "-_".contains(c));
        anchor
    };
    headings.iter().map(anchor).collect()
}

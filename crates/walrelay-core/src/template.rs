//! Text with `{column}` placeholders. `{{` and `}}` are literal braces.
//! In Debezium's format, `{@topic}` and `{@key}` stand for what its router makes of the row.

use std::str::FromStr;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Template(Vec<Part<String>>);

/// A piece of a template, whose columns are names at first and indexes once bound to a table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Part<C> {
    Text(String),
    Column(C),
    Topic,
    Key,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TemplateError {
    #[error("a '{{' is never closed; write {{column}}, or '{{{{' for a literal brace")]
    Unclosed,
    #[error("a '}}' closes nothing; write {{column}}, or '}}}}' for a literal brace")]
    Unopened,
    #[error("'{{}}' names no column; write {{column}}")]
    Unnamed,
    #[error(
        "a template may be {} bytes long at most; shorten it",
        Template::MAX_LENGTH
    )]
    TooLong,
}

impl Template {
    const MAX_LENGTH: usize = 1024;

    /// The text of a template without placeholders, which is the same for every row.
    pub fn constant(&self) -> Option<&str> {
        match self.0.as_slice() {
            [] => Some(""),
            [Part::Text(text)] => Some(text),
            _ => None,
        }
    }

    pub(crate) fn columns(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|part| match part {
            Part::Text(_) | Part::Topic | Part::Key => None,
            Part::Column(name) => Some(name.as_str()),
        })
    }

    pub(crate) fn bind<E>(
        &self,
        find: impl Fn(&str) -> Result<usize, E>,
    ) -> Result<Vec<Part<usize>>, E> {
        let bind = |part: &Part<String>| match part {
            Part::Text(text) => Ok(Part::Text(text.clone())),
            Part::Column(name) => find(name).map(Part::Column),
            Part::Topic => Ok(Part::Topic),
            Part::Key => Ok(Part::Key),
        };
        self.0.iter().map(bind).collect()
    }

    fn push_char(&mut self, char: char) {
        match self.0.last_mut() {
            Some(Part::Text(text)) => text.push(char),
            _ => self.0.push(Part::Text(char.into())),
        }
    }
}

impl FromStr for Template {
    type Err = TemplateError;

    fn from_str(source: &str) -> Result<Self, TemplateError> {
        if source.len() > Self::MAX_LENGTH {
            return Err(TemplateError::TooLong);
        }
        let mut template = Self(Vec::new());
        let mut rest = source.chars();
        while let Some(char) = rest.next() {
            match char {
                '{' | '}' if rest.as_str().starts_with(char) => {
                    template.push_char(char);
                    rest.next();
                }
                '{' => {
                    let (name, tail) = rest
                        .as_str()
                        .split_once('}')
                        .ok_or(TemplateError::Unclosed)?;
                    match name.trim() {
                        "" => return Err(TemplateError::Unnamed),
                        "@topic" => template.0.push(Part::Topic),
                        "@key" => template.0.push(Part::Key),
                        name if name.contains('{') => return Err(TemplateError::Unclosed),
                        name => template.0.push(Part::Column(name.to_owned())),
                    }
                    rest = tail.chars();
                }
                '}' => return Err(TemplateError::Unopened),
                _ => template.push_char(char),
            }
        }
        Ok(template)
    }
}

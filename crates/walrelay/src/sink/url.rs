//! Reads the brokers' URLs.

use amq_protocol::uri::{AMQPScheme, AMQPUri};
use secrecy::ExposeSecret;

use crate::config::{BrokerOptions, Options, STREAM_SCHEME};
use crate::failure::{Failure, Result};

/// At least one.
pub fn read_uris(options: &Options) -> Result<Vec<AMQPUri>> {
    let (is_stream, options) = (options.goes_to_streams(), &options.broker);
    let flag = match options.broker_url_file {
        Some(_) => "--broker-url-file",
        None => "--broker-url",
    };
    let urls = options.urls()?;
    let urls = urls
        .iter()
        .flat_map(|urls| urls.expose_secret().split_whitespace());
    let mut uris: Vec<AMQPUri> = urls
        .map(|url| parse(flag, url, is_stream))
        .collect::<Result<_>>()?;
    if uris.is_empty() {
        return Err(usage(
            "--broker-url is empty; give one such as amqp://user:password@host",
        ));
    }
    if has_tls_files(options) && uris.iter().any(|uri| uri.scheme == AMQPScheme::AMQP) {
        return Err(Failure::Usage(format!(
            "certificate files are given, but a --broker-url is not encrypted; write {}://",
            scheme(is_stream, true)
        )));
    }
    if let Some(password) = options.password()? {
        for uri in &mut uris {
            uri.authority.userinfo.password = password.expose_secret().to_owned();
        }
    }
    Ok(uris)
}

pub fn usage(problem: &str) -> Failure {
    Failure::Usage(problem.to_owned())
}

pub fn has_tls_files(options: &BrokerOptions) -> bool {
    options.broker_ca_file.is_some() || options.broker_cert_file.is_some()
}

pub fn scheme(is_stream: bool, has_tls: bool) -> String {
    match (is_stream, has_tls) {
        (false, false) => "amqp".into(),
        (false, true) => "amqps".into(),
        (true, false) => STREAM_SCHEME.into(),
        (true, true) => format!("{STREAM_SCHEME}+tls"),
    }
}

fn parse(flag: &str, url: &str, is_stream: bool) -> Result<AMQPUri> {
    let invalid = |problem: &str| {
        Failure::Usage(format!(
            "{flag}: {problem}; write amqp[s]://user:password@host:port/vhost, or the same with \
             rabbitmq-stream[+tls], with any of @ : / ? # and spaces in the user or password percent-encoded"
        ))
    };
    let (given, rest) = url
        .split_once("://")
        .ok_or_else(|| invalid("it has no scheme"))?;
    let (authority, path) = rest.split_once(['/', '?']).unwrap_or((rest, ""));
    // A raw '/' or '?' in a password would make its start the port, which is logged.
    if path.contains('@') {
        return Err(invalid("there is an '@' after the host"));
    }
    let find_tls = |is_stream| {
        [false, true]
            .into_iter()
            .find(|tls| given.eq_ignore_ascii_case(&scheme(is_stream, *tls)))
    };
    let has_tls = find_tls(is_stream).ok_or_else(|| match find_tls(!is_stream) {
        Some(_) => Failure::Usage(format!(
            "{flag}: it mixes AMQP and stream URLs; keep one kind"
        )),
        None => invalid("its scheme is unknown"),
    })?;
    let as_amqp = format!("{}://{rest}", scheme(false, has_tls));
    let mut uri: AMQPUri = as_amqp
        .parse()
        .map_err(|problem: String| invalid(&problem))?;
    if is_stream && !authority.ends_with(&format!(":{}", uri.authority.port)) {
        uri.authority.port = if has_tls { 5551 } else { 5552 };
    }
    // RabbitMQ has no unnamed virtual host, so a trailing slash can only mean the default one.
    if uri.vhost.is_empty() {
        uri.vhost = "/".into();
    }
    Ok(uri)
}

//! Readers for the kinds of value that settings and arguments have.

use std::fmt::Display;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use bytesize::ByteSize;
use humantime::format_duration;

pub const LONGEST_NAME: usize = 63;

pub fn slot_name(name: &str) -> Result<String, &'static str> {
    let allowed = |char| matches!(char, 'a'..='z' | '0'..='9' | '_');
    ((1..=LONGEST_NAME).contains(&name.len()) && name.chars().all(allowed))
        .then(|| name.to_owned())
        .ok_or(
            "Postgres allows 1 to 63 lower-case letters, digits and underscores in a slot's name",
        )
}

pub fn publication_name(name: &str) -> Result<String, &'static str> {
    (1..=LONGEST_NAME)
        .contains(&name.len())
        .then(|| name.to_owned())
        .ok_or("Postgres allows 1 to 63 bytes in a name")
}

pub fn short_text(text: &str) -> Result<String, &'static str> {
    amq_protocol::types::is_sendable_short_string(text)
        .then(|| text.to_owned())
        .ok_or("AMQP allows 255 bytes")
}

pub fn window_bytes(text: &str) -> Result<usize, &'static str> {
    let allowed = ByteSize::kib(1)..=ByteSize::mib(256);
    let size = text.parse().ok().filter(|size| allowed.contains(size));
    size.map(|size: ByteSize| size.as_u64() as usize)
        .ok_or("give a size from 1KiB to 256MiB")
}

pub fn duration_from(least_ms: u64) -> impl Fn(&str) -> Result<Duration, String> + Clone {
    let least = Duration::from_millis(least_ms);
    move |text| {
        let allowed = least..=Duration::from_secs(24 * 3600);
        let duration = humantime::parse_duration(text)
            .ok()
            .filter(|time| allowed.contains(time));
        duration.ok_or_else(|| {
            format!(
                "give a time with its unit, from {} to 24h",
                format_duration(least)
            )
        })
    }
}

/// A time without a zone is refused, since a wrong guess would leave hours of events out.
pub fn moment(text: &str) -> Result<SystemTime, &'static str> {
    let ago = humantime::parse_duration(text)
        .ok()
        .and_then(|age| SystemTime::now().checked_sub(age));
    ago.or_else(|| text.parse::<jiff::Timestamp>().ok().map(SystemTime::from))
        .map(|time| time.max(SystemTime::UNIX_EPOCH))
        .ok_or("give a time with its zone, such as 2027-01-31T12:00:00Z, or an age, such as 2h")
}

pub fn assignment<N, V>(text: &str) -> Result<(N, V), String>
where
    N: FromStr<Err: Display>,
    V: FromStr<Err: Display>,
{
    let (name, value) = text
        .split_once('=')
        .filter(|(name, _)| !name.trim().is_empty())
        .ok_or("write NAME=VALUE")?;
    let name = name
        .trim()
        .parse()
        .map_err(|problem: N::Err| problem.to_string())?;
    Ok((
        name,
        value
            .trim()
            .parse()
            .map_err(|problem: V::Err| problem.to_string())?,
    ))
}

pub fn retention(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_secs(1)..=Duration::from_secs(100 * 366 * 24 * 3600);
    let retention = humantime::parse_duration(text)
        .ok()
        .filter(|time| allowed.contains(time));
    retention.ok_or("give a time with its unit, from 1s to 100y")
}

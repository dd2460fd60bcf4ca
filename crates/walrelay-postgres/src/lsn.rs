//! Positions in the write-ahead log.

use std::error::Error;
use std::fmt;
use std::str::FromStr;

use bytes::BytesMut;
use tokio_postgres::types::{FromSql, IsNull, PgLsn, ToSql, Type, accepts, to_sql_checked};

/// A byte position in the write-ahead log, written as `16/B374D848`.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lsn(pub u64);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a WAL position is two hexadecimal numbers around a slash, such as 16/B374D848")]
pub struct ParseLsnError;

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:X}/{:X}", self.0 >> 32, self.0 as u32)
    }
}

impl fmt::Debug for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Lsn {
    type Err = ParseLsnError;

    fn from_str(text: &str) -> Result<Self, ParseLsnError> {
        let half = |digits: &str| match u32::from_str_radix(digits, 16) {
            Ok(half) if !digits.starts_with('+') => Ok(u64::from(half)),
            _ => Err(ParseLsnError),
        };
        let (high, low) = text.split_once('/').ok_or(ParseLsnError)?;
        Ok(Self(half(high)? << 32 | half(low)?))
    }
}

impl FromSql<'_> for Lsn {
    fn from_sql(kind: &Type, raw: &[u8]) -> Result<Self, Box<dyn Error + Sync + Send>> {
        PgLsn::from_sql(kind, raw).map(|lsn| Self(lsn.into()))
    }

    accepts!(PG_LSN);
}

impl ToSql for Lsn {
    fn to_sql(
        &self,
        kind: &Type,
        out: &mut BytesMut,
    ) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        PgLsn::from(self.0).to_sql(kind, out)
    }

    accepts!(PG_LSN);
    to_sql_checked!();
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_malformed_position_is_refused() {
        for text in ["", "16", "/1", "1/", "+1/1", "1/100000000", "1/2/3", "g/0"] {
            assert_eq!(text.parse::<Lsn>(), Err(ParseLsnError), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::fuzz::seeded())]

        #[test]
        fn a_position_is_written_and_read_as_postgres_does(lsn in any::<u64>().prop_map(Lsn)) {
            let text = PgLsn::from(lsn.0).to_string();
            prop_assert_eq!(&lsn.to_string(), &text);
            prop_assert_eq!(text.parse(), Ok(lsn));
        }
    }
}

//! One relay's share of the keys.

use std::fmt;
use std::str::FromStr;

const MOST_SHARDS: i32 = 64;
/// As in `walrelay.shard_of`.
const HASHED_CHARS: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    pub index: i32,
    pub count: i32,
}

impl Shard {
    /// Whether this is the only one.
    pub fn is_whole(self) -> bool {
        self.count == 1
    }

    /// Every shard of this one's set.
    pub fn all(self) -> impl Iterator<Item = Self> {
        (0..self.count).map(move |index| Self { index, ..self })
    }

    /// This shard's name for what its set knows as `family`.
    pub fn name(self, family: &str) -> String {
        if self.is_whole() {
            family.to_owned()
        } else {
            format!("{family}_{}_of_{}", self.index, self.count)
        }
    }

    /// Whether the key is this shard's, as `walrelay.shard_of` and the row filters would say.
    pub fn takes(self, key: &[u8]) -> bool {
        let mut char_starts = (0..key.len()).filter(|at| key[*at] & 0xC0 != 0x80);
        let hashed = &key[..char_starts.nth(HASHED_CHARS).unwrap_or(key.len())];
        (hashtext(hashed) & i32::MAX).checked_rem(self.count) == Some(self.index)
    }
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let numbers = text.split_once('/');
        numbers
            .and_then(|(index, count)| index.parse().ok().zip(count.parse().ok()))
            .filter(|(index, count)| (0..*count).contains(index) && *count <= MOST_SHARDS)
            .map(|(index, count)| Self { index, count })
            .ok_or(format!(
                "write I/N, such as 0/4, with I from 0 to N - 1 and N up to {MOST_SHARDS}"
            ))
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}/{}", self.index, self.count)
    }
}

/// The function of this name on a little-endian Postgres: lookup3, with a seed of its own, and
/// with the last bytes placed otherwise. Hash indexes depend on it, so it does not change.
fn hashtext(text: &[u8]) -> i32 {
    let mut state = [(text.len() as u32).wrapping_add(0x9e37_79b9 + 3_923_095); 3];
    let (blocks, rest) = text.as_chunks();
    for block in blocks {
        absorb(&mut state, block);
        for (round, bits) in [4, 6, 8, 16, 19, 4].into_iter().enumerate() {
            let [first, second, third] = [0, 1, 2].map(|offset| (round + offset) % 3);
            state[first] = state[first].wrapping_sub(state[third]) ^ state[third].rotate_left(bits);
            state[third] = state[third].wrapping_add(state[second]);
        }
    }
    let mut last = [0; 12];
    last[..rest.len()].copy_from_slice(rest);
    last[8..].rotate_right(1);
    absorb(&mut state, &last);
    for (round, bits) in [14, 11, 25, 16, 4, 14, 24].into_iter().enumerate() {
        let (from, into) = (state[(round + 1) % 3], &mut state[(round + 2) % 3]);
        *into = (*into ^ from).wrapping_sub(from.rotate_left(bits));
    }
    state[2].cast_signed()
}

fn absorb(state: &mut [u32; 3], block: &[u8; 12]) {
    for (word, bytes) in state.iter_mut().zip(block.as_chunks().0) {
        *word = word.wrapping_add(u32::from_le_bytes(*bytes));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_is_the_one_that_postgres_computes() {
        for (text, hash) in [
            ("", -1_477_818_771),
            ("a", 1_075_015_857),
            ("walrelay", -483_742_906),
            ("elevenchars", 464_853_105),
            ("twelve chars", 1_788_333_767),
            ("00000000-0000-4000-8000-000000000001", -663_502_371),
            ("Zürich 東京", 1_319_764_998),
        ] {
            assert_eq!(hashtext(text.as_bytes()), hash, "{text}");
        }
    }

    #[test]
    fn a_shard_is_one_of_its_set() {
        assert_eq!("2/3".parse(), Ok(Shard { index: 2, count: 3 }));
        for text in ["3/3", "-1/3", "0/0", "0/65", "3", "a/b", ""] {
            assert!(text.parse::<Shard>().is_err(), "{text}");
        }
    }
}

//! What stands for a secret in a header: as it is, or inside Basic credentials.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::MAX_NAME_BYTES;

const PREFIX: &str = "steward-secret-";

pub fn placeholder(name: &str) -> String {
    format!("{PREFIX}{name}")
}

pub fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_'
}

pub fn names_in(value: &str) -> Vec<String> {
    let mut names = Vec::new();
    fill(value, &mut |name| {
        names.push(name.to_owned());
        String::new()
    });
    names
}

/// The header's value with each placeholder replaced.
pub fn fill(value: &str, secret: &mut dyn FnMut(&str) -> String) -> String {
    let basic = value.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"));
    let login =
        basic.and_then(|(_, encoded)| String::from_utf8(STANDARD.decode(encoded).ok()?).ok());
    match login {
        Some(login) => format!("Basic {}", STANDARD.encode(fill_plain(&login, secret))),
        None => fill_plain(value, secret),
    }
}

fn fill_plain(text: &str, secret: &mut dyn FnMut(&str) -> String) -> String {
    let mut pieces = text.split(PREFIX);
    let mut filled = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let length =
            piece.bytes().take(MAX_NAME_BYTES).take_while(|byte| is_name_byte(*byte)).count();
        let (name, rest) = piece.split_at(length);
        filled += &if name.is_empty() { PREFIX.into() } else { secret(name) };
        filled += rest;
    }
    filled
}

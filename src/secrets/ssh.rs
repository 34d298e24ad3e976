//! Ed25519 keys for SSH, and the two requests of the agent protocol that a login needs.

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde::{Deserialize, Serialize};

use super::Hidden;

const KEY_TYPE: &[u8] = b"ssh-ed25519";
const SEED_BYTES: usize = 32;

const FAILURE: u8 = 5;
const LIST_KEYS: u8 = 11;
const KEY_LIST: u8 = 12;
const SIGN: u8 = 13;
const SIGNATURE: u8 = 14;
const LOGIN_REQUEST: u8 = 50;

/// The seed, in base64.
#[derive(Clone, Serialize, Deserialize)]
pub struct Key(Hidden);

/// Reads SSH's strings, each of which follows its length.
struct Wire<'a>(&'a [u8]);

impl<'a> Wire<'a> {
    fn skip(&mut self, bytes: usize) -> Option<&'a [u8]> {
        self.0.split_off(..bytes)
    }

    fn string(&mut self) -> Option<&'a [u8]> {
        let length = u32::from_be_bytes(self.skip(4)?.try_into().ok()?);
        self.skip(length as usize)
    }
}

fn strings(strings: &[&[u8]]) -> Vec<u8> {
    strings
        .iter()
        .flat_map(|bytes| [&(bytes.len() as u32).to_be_bytes(), *bytes].concat())
        .collect()
}

impl Key {
    pub fn generate() -> Result<Self> {
        let mut seed = [0; SEED_BYTES];
        getrandom::fill(&mut seed).map_err(|error| anyhow!("no randomness: {error}"))?;
        Ok(Self(Hidden::new(&STANDARD.encode(seed))))
    }

    /// Reads a private key as ssh-keygen writes it.
    pub fn import(file: &str) -> Result<Self> {
        const NOT_A_KEY: &str = "expected an OpenSSH private key, such as the file id_ed25519";
        let body: String = file
            .split(['\n', '\r'])
            .map(str::trim)
            .filter(|line| !line.starts_with("-----"))
            .collect();
        let bytes = STANDARD.decode(body).ok().context(NOT_A_KEY)?;
        let mut outer = Wire(bytes.strip_prefix(b"openssh-key-v1\0").context(NOT_A_KEY)?);
        ensure!(
            outer.string() == Some(b"none"),
            "the key has a passphrase; take it off a copy with `ssh-keygen -p`, or give no key to have one made"
        );
        let _derivation_and_public_key =
            (outer.string(), outer.string(), outer.skip(4), outer.string());
        let mut private = Wire(outer.string().context(NOT_A_KEY)?);
        let _check_numbers = private.skip(8);
        if private.string() != Some(KEY_TYPE) {
            bail!("only Ed25519 keys work; give no key to have one made");
        }
        let seed = private.string().and(private.string()).and_then(|both| both.get(..SEED_BYTES));
        Ok(Self(Hidden::new(&STANDARD.encode(seed.context(NOT_A_KEY)?))))
    }

    /// As a line of authorized_keys.
    pub fn public_line(&self) -> Option<String> {
        Some(format!("ssh-ed25519 {} steward", STANDARD.encode(public_blob(&self.pair()?))))
    }

    fn pair(&self) -> Option<Ed25519KeyPair> {
        Ed25519KeyPair::from_seed_unchecked(&STANDARD.decode(self.0.expose()).ok()?).ok()
    }
}

fn public_blob(pair: &Ed25519KeyPair) -> Vec<u8> {
    strings(&[KEY_TYPE, pair.public_key().as_ref()])
}

/// An agent's reply. It signs logins and nothing else: no commit, file or certificate.
pub fn answer(request: &[u8], keys: &[Key]) -> Vec<u8> {
    let pairs: Vec<_> = keys.iter().filter_map(Key::pair).collect();
    let sign = |mut request: Wire| {
        let (wanted, data) = (request.string()?, request.string()?);
        let pair = pairs.iter().find(|pair| public_blob(pair) == wanted)?;
        let mut login = Wire(data);
        let (_session, kind, _user, service) =
            (login.string()?, login.skip(1)?, login.string()?, login.string()?);
        (kind == [LOGIN_REQUEST] && service == b"ssh-connection").then(|| {
            [vec![SIGNATURE], strings(&[&strings(&[KEY_TYPE, pair.sign(data).as_ref()])])].concat()
        })
    };
    match request {
        [LIST_KEYS] => {
            let listed = pairs.iter().flat_map(|pair| strings(&[&public_blob(pair), b"steward"]));
            [KEY_LIST].into_iter().chain((pairs.len() as u32).to_be_bytes()).chain(listed).collect()
        }
        [SIGN, rest @ ..] => sign(Wire(rest)).unwrap_or(vec![FAILURE]),
        _ => vec![FAILURE],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_login_request_is_signed() {
        let keys = [Key::generate().unwrap()];
        let blob = public_blob(&keys[0].pair().unwrap());
        let request = |data: &[u8]| [vec![SIGN], strings(&[&blob, data])].concat();
        let login =
            [strings(&[b"session"]), vec![LOGIN_REQUEST], strings(&[b"git", b"ssh-connection"])]
                .concat();
        assert_eq!(answer(&request(&login), &keys)[0], SIGNATURE);
        assert_eq!(answer(&request(&login), &[]), [FAILURE]);
        assert_eq!(answer(&request(b"SSHSIG\0\0\0\x03git"), &keys), [FAILURE]);
        for cut in 0..request(&login).len() {
            assert_eq!(answer(&request(&login)[..cut], &keys), [FAILURE]);
        }
    }
}

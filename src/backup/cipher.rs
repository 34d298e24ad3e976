//! A stream under a passphrase: a header with the salt, then chunks of ChaCha20-Poly1305.
//!
//! Each nonce is its chunk's number, and only the last chunk is short, so none can be moved or cut off.

use std::io::{self, Read, Write};
use std::num::NonZeroU32;

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};
use ring::pbkdf2;
use unicode_normalization::UnicodeNormalization;

pub const MAGIC: &[u8; 16] = b"steward-sealed-1";
const ROUNDS: NonZeroU32 = NonZeroU32::new(600_000).unwrap();
const SALT_BYTES: usize = 16;
const CHUNK_BYTES: usize = 64 * 1024;
const TAG_BYTES: usize = 16;

struct Chunks {
    key: LessSafeKey,
    count: u128,
    current: Vec<u8>,
}

impl Chunks {
    fn new(passphrase: &str, salt: &[u8]) -> Self {
        // Another keyboard may compose an accent differently.
        let (passphrase, mut key) = (passphrase.trim().nfc().collect::<String>(), [0; 32]);
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ROUNDS, salt, passphrase.as_bytes(), &mut key);
        let key = UnboundKey::new(&CHACHA20_POLY1305, &key).expect("a key of the right length");
        Self { key: LessSafeKey::new(key), count: 0, current: Vec::new() }
    }

    fn next_nonce(&mut self) -> Nonce {
        self.count += 1;
        Nonce::try_assume_unique_for_key(&self.count.to_le_bytes()[..12]).expect("12 bytes")
    }
}

pub struct Encrypting<W> {
    to: W,
    chunks: Chunks,
}

impl<W: Write> Encrypting<W> {
    pub fn new(mut to: W, passphrase: &str) -> io::Result<Self> {
        let mut salt = [0; SALT_BYTES];
        getrandom::fill(&mut salt).expect("the system has a source of randomness");
        to.write_all(&[&MAGIC[..], &salt].concat())?;
        Ok(Self { to, chunks: Chunks::new(passphrase, &salt) })
    }

    fn write_chunk(&mut self) -> io::Result<()> {
        let (nonce, Chunks { key, current, .. }) = (self.chunks.next_nonce(), &mut self.chunks);
        key.seal_in_place_append_tag(nonce, Aad::empty(), current).expect("a short chunk");
        self.to.write_all(&std::mem::take(current))
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.write_chunk()
    }
}

impl<W: Write> Write for Encrypting<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = bytes.len().min(CHUNK_BYTES - self.chunks.current.len());
        self.chunks.current.extend_from_slice(&bytes[..taken]);
        if self.chunks.current.len() == CHUNK_BYTES {
            self.write_chunk()?;
        }
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.to.flush()
    }
}

pub struct Decrypting<R> {
    from: R,
    chunks: Chunks,
    given: usize,
}

impl<R: Read> Decrypting<R> {
    /// `from` is just past [`MAGIC`].
    pub fn new(mut from: R, passphrase: &str) -> anyhow::Result<Self> {
        use anyhow::Context;
        let mut salt = [0; SALT_BYTES];
        from.read_exact(&mut salt).context("the archive is cut short")?;
        let mut this = Self { from, chunks: Chunks::new(passphrase, &salt), given: 0 };
        this.read_chunk().ok().context("the passphrase is wrong, or the archive is damaged")?;
        Ok(this)
    }

    fn read_chunk(&mut self) -> io::Result<()> {
        let (nonce, mut chunk) = (self.chunks.next_nonce(), Vec::new());
        self.from.by_ref().take((CHUNK_BYTES + TAG_BYTES) as u64).read_to_end(&mut chunk)?;
        let opened = self.chunks.key.open_in_place(nonce, Aad::empty(), &mut chunk);
        let length = opened.map_err(|_| io::Error::other("a part of it fails its check"))?.len();
        chunk.truncate(length);
        (self.chunks.current, self.given) = (chunk, 0);
        Ok(())
    }
}

impl<R: Read> Read for Decrypting<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.given == CHUNK_BYTES {
            self.read_chunk()?;
        }
        let count = (&self.chunks.current[self.given..]).read(into)?;
        self.given += count;
        Ok(count)
    }
}

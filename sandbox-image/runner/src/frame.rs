//! Frames on the wire: a length, a kind, a channel number and a payload.

use std::io;

use bytes::{Buf, BufMut, Bytes};
use tokio_util::codec::LengthDelimitedCodec;

use super::call::Purpose;

pub const MAX_DATA: usize = 128 * 1024;
const HEADER: usize = 5;

#[derive(Clone, Debug, PartialEq)]
pub struct Frame {
    pub channel: u32,
    pub body: Body,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Body {
    Open(Purpose),
    Data(Bytes),
    /// The receiver has room for this many more bytes.
    Credit(u32),
    /// The sender has no more data.
    End,
    /// The receiver wants no more data.
    Abandon,
}

pub fn violation(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}

pub fn codec() -> LengthDelimitedCodec {
    LengthDelimitedCodec::builder().max_frame_length(HEADER + MAX_DATA).new_codec()
}

impl Frame {
    /// With its length in front, as [`codec`] reads it.
    pub fn encode(&self, wire: &mut Vec<u8>) -> io::Result<()> {
        let (kind, payload) = match &self.body {
            Body::Open(purpose) => (0, serde_json::to_vec(purpose)?.into()),
            Body::Data(data) => (1, data.clone()),
            Body::Credit(bytes) => (2, Bytes::copy_from_slice(&bytes.to_be_bytes())),
            Body::End => (3, Bytes::new()),
            Body::Abandon => (4, Bytes::new()),
        };
        wire.put_u32((HEADER + payload.len()) as u32);
        wire.put_u8(kind);
        wire.put_u32(self.channel);
        wire.put(payload);
        Ok(())
    }

    pub fn decode(mut bytes: Bytes) -> io::Result<Self> {
        if bytes.len() < HEADER {
            return Err(violation("a frame is shorter than its header"));
        }
        let (kind, channel) = (bytes.get_u8(), bytes.get_u32());
        let body = match (kind, bytes.len()) {
            (0, _) => Body::Open(
                serde_json::from_slice(&bytes).map_err(|_| violation("unknown kind of channel"))?,
            ),
            (1, _) => Body::Data(bytes),
            (2, 4) => Body::Credit(bytes.get_u32()),
            (3, 0) => Body::End,
            (4, 0) => Body::Abandon,
            _ => return Err(violation("unknown kind of frame")),
        };
        Ok(Self { channel, body })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_are_refused_or_decode_to_a_frame_that_encodes_the_same() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut accepted = 0;
        for _ in 0..20_000 {
            let bytes: Bytes = (0..rng.usize(..12)).map(|_| rng.u8(..7)).collect();
            if let Ok(frame) = Frame::decode(bytes.clone()) {
                let mut wire = Vec::new();
                frame.encode(&mut wire).unwrap();
                assert_eq!(wire[4..], bytes);
                accepted += 1;
            }
        }
        assert!(accepted > 1000);
    }
}

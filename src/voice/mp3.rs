//! Joins MP3 files. Laid end to end, they would show the first one's length, and many players stop there.

use anyhow::{Result, ensure};

/// By the header's index, in kbit/s: for MPEG-1, and for MPEG-2 and 2.5.
const BIT_RATES: [[usize; 15]; 2] = [
    [0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320],
    [0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160],
];
const SAMPLE_RATES: [usize; 3] = [44_100, 48_000, 32_000];
const MAX_BYTES: usize = 200 << 20;

#[derive(Default)]
pub struct Recording {
    sound: Vec<u8>,
    frames: u32,
    seconds: f64,
}

/// A frame of layer III.
struct Frame {
    bytes: usize,
    seconds: f64,
    /// Where a summary of the file would begin, in place of sound.
    payload_at: usize,
}

impl Frame {
    fn at(start: &[u8]) -> Option<Self> {
        let &[0xff, kind, rates, mode] = start.first_chunk()? else { return None };
        let divisor = match kind & 0xfe {
            0xfa => 1,
            0xf2 => 2,
            0xe2 => 4,
            _ => return None,
        };
        let (is_later, is_mono) = (divisor > 1, mode >> 6 == 3);
        let bit_rate = BIT_RATES[usize::from(is_later)]
            .get(usize::from(rates >> 4))
            .filter(|rate| **rate > 0)?;
        let sample_rate = SAMPLE_RATES.get(usize::from(rates >> 2 & 3))? / divisor;
        let samples = if is_later { 576 } else { 1152 };
        Some(Self {
            bytes: samples * 125 * bit_rate / sample_rate + usize::from(rates >> 1 & 1),
            seconds: samples as f64 / sample_rate as f64,
            payload_at: 4 + [[32, 17], [17, 9]][usize::from(is_later)][usize::from(is_mono)],
        })
    }
}

/// The length of the tag at the start, if there is one.
fn tag_at(start: &[u8]) -> Option<usize> {
    match start {
        [b'I', b'D', b'3', _, _, _, size @ ..] => Some(
            10 + size.get(..4)?.iter().fold(0, |size, byte| size << 7 | usize::from(byte & 0x7f)),
        ),
        [b'T', b'A', b'G', ..] => Some(128),
        _ => None,
    }
}

impl Recording {
    /// Takes the sound, and leaves tags and summaries. A server that streams puts those anywhere.
    pub fn append(&mut self, mut file: &[u8]) -> Result<()> {
        let before = self.frames;
        loop {
            let length = match (Frame::at(file), tag_at(file)) {
                (Some(frame), _) if frame.bytes <= file.len() => {
                    let payload = file.get(frame.payload_at..).unwrap_or_default();
                    if !payload.starts_with(b"Xing") && !payload.starts_with(b"Info") {
                        self.sound.extend(&file[..frame.bytes]);
                        (self.frames, self.seconds) =
                            (self.frames + 1, self.seconds + frame.seconds);
                    }
                    frame.bytes
                }
                (None, Some(length)) => length.min(file.len()),
                _ => {
                    ensure!(self.frames > before, "its answer is not MP3");
                    // Stray bytes are passed over, up to the next frame of the same kind.
                    let next =
                        memchr::memmem::find(file.get(1..).unwrap_or_default(), &self.sound[..2]);
                    let Some(next) = next else { break };
                    next + 1
                }
            };
            file = &file[length..];
        }
        ensure!(self.sound.len() <= MAX_BYTES, "the recording is over 200 MiB");
        Ok(())
    }

    pub fn seconds(&self) -> u32 {
        self.seconds.ceil() as u32
    }

    /// With one summary for the whole, in a frame like the first that is large enough for it.
    pub fn into_file(mut self) -> Vec<u8> {
        let Some(&[sync, kind, rates, mode]) = self.sound.first_chunk() else { return self.sound };
        let mut summary = vec![sync, kind | 1, rates & 0x0c | 0x90, mode];
        let Some(frame) = Frame::at(&summary) else { return self.sound };
        summary.resize(frame.payload_at, 0);
        let (has_counts, bytes) = (3, (frame.bytes + self.sound.len()) as u32);
        summary.extend(
            [
                *b"Xing",
                u32::to_be_bytes(has_counts),
                self.frames.to_be_bytes(),
                bytes.to_be_bytes(),
            ]
            .concat(),
        );
        summary.resize(frame.bytes, 0);
        self.sound.splice(..0, summary);
        self.sound
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_bytes_make_it_panic_and_what_it_writes_reads_the_same() {
        let mut rng = fastrand::Rng::with_seed(9);
        let mut accepted = 0;
        for _ in 0..3000 {
            let mut file = Vec::new();
            for _ in 0..rng.usize(..5) {
                let header =
                    [0xff, rng.choice([0xfb, 0xf3, 0xe2]).unwrap(), rng.u8(..), rng.u8(..)];
                let start = if rng.usize(..8) == 0 { *b"ID3\x04" } else { header };
                let length = Frame::at(&start).map_or(rng.usize(4..30), |frame| frame.bytes);
                file.extend(
                    start.into_iter().chain(std::iter::repeat_with(|| rng.u8(..))).take(length),
                );
            }
            let (mut first, mut again) = (Recording::default(), Recording::default());
            if first.append(&file).is_ok() {
                let sound = first.sound.clone();
                again.append(&first.into_file()).unwrap();
                assert_eq!(again.sound, sound);
                accepted += 1;
            }
        }
        assert!(accepted > 300, "{accepted}");
    }
}

//! A request's body, held whole before anyone is asked about it.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use bytes::{Bytes, BytesMut};
use bytesize::ByteSize;
use futures_util::{Stream, StreamExt, stream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::text::random_id;

pub const MAX_IN_MEMORY: usize = 1 << 20;
const MAX_ON_DISK: u64 = 1 << 30;
const BINARY_BYTES_SHOWN: usize = 16 * 1024;

#[derive(Clone, Debug)]
pub enum Body {
    InMemory(Bytes),
    OnDisk(Arc<Spooled>),
}

#[derive(Debug)]
pub struct Spooled {
    /// It has no name, so nothing can change it and a crash leaves nothing.
    file: File,
    size: u64,
    start: Bytes,
    _turn: OwnedSemaphorePermit,
}

impl Body {
    /// A large one goes to `folder`, once it has a permit of `turns`.
    pub async fn read(
        mut chunks: impl Stream<Item = hyper::Result<Bytes>> + Unpin,
        folder: &Path,
        turns: Arc<Semaphore>,
    ) -> Result<Option<Self>> {
        let mut start = BytesMut::new();
        while start.len() <= MAX_IN_MEMORY {
            match chunks.next().await {
                Some(chunk) => start.extend_from_slice(&chunk?),
                None => return Ok((!start.is_empty()).then(|| Self::InMemory(start.freeze()))),
            }
        }
        let _turn = turns.acquire_owned().await?;
        let path = folder.join(format!("upload-{}", random_id(8)));
        let mut file = File::create_new(&path)?;
        std::fs::remove_file(path)?;
        let mut size = start.len() as u64;
        file.write_all(&start)?;
        while let Some(chunk) = chunks.next().await.transpose()? {
            size += chunk.len() as u64;
            ensure!(size <= MAX_ON_DISK, "the body is over the limit of 1 GiB");
            file.write_all(&chunk)?;
        }
        Ok(Some(Self::OnDisk(Arc::new(Spooled { file, size, start: start.freeze(), _turn }))))
    }

    pub fn size(&self) -> u64 {
        match self {
            Self::InMemory(bytes) => bytes.len() as u64,
            Self::OnDisk(spooled) => spooled.size,
        }
    }

    /// All of it, or its first mebibyte.
    pub fn start(&self) -> &[u8] {
        match self {
            Self::InMemory(bytes) => bytes,
            Self::OnDisk(spooled) => &spooled.start[..MAX_IN_MEMORY],
        }
    }

    /// As much as a person could read, and a remark if that is not all.
    pub fn shown(&self) -> (String, Option<String>) {
        let start = self.start();
        let is_text = str::from_utf8(start).err().is_none_or(|error| error.error_len().is_none());
        let shown =
            &start[..start.len().min(if is_text { usize::MAX } else { BINARY_BYTES_SHOWN })];
        let remark = match (shown.len() as u64 == self.size(), is_text) {
            (true, true) => None,
            (true, false) => {
                Some("The body is not text, so you may not be able to tell what is in it.".into())
            }
            (false, _) => Some(format!(
                "The body is {}, and only its first {} is shown. The rest could hold anything.",
                ByteSize(self.size()),
                ByteSize(shown.len() as u64)
            )),
        };
        (String::from_utf8_lossy(shown).into(), remark)
    }

    pub(super) fn to_send(&self) -> reqwest::Body {
        let spooled = match self {
            Self::InMemory(bytes) => return bytes.clone().into(),
            Self::OnDisk(spooled) => spooled.clone(),
        };
        let offsets = (0..spooled.size).step_by(MAX_IN_MEMORY / 4);
        reqwest::Body::wrap_stream(stream::iter(offsets).map(move |offset| {
            let mut chunk = vec![0; (spooled.size - offset).min(MAX_IN_MEMORY as u64 / 4) as usize];
            spooled.file.read_exact_at(&mut chunk, offset)?;
            io::Result::Ok(chunk)
        }))
    }
}

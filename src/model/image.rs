//! Images for a vision model. A transcript names a copy, so that its history never changes.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use imagesize::ImageType;
use serde::{Deserialize, Serialize};

use crate::config::write_private;

/// In base64 this is 5 MB, which every provider takes.
const MAX_BYTES: usize = 3_750_000;
const MAX_SIDE: usize = 8000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Image {
    /// Its name in the folder of images.
    file: String,
    pub(super) media_type: String,
    pub bytes: usize,
}

impl Image {
    /// `None` for anything but the four formats that models take.
    pub fn media_type_of(content: &[u8]) -> Option<&'static str> {
        Some(match imagesize::image_type(content).ok()? {
            ImageType::Jpeg => "image/jpeg",
            ImageType::Png => "image/png",
            ImageType::Webp => "image/webp",
            ImageType::Gif if content.starts_with(b"GIF87a") || content.starts_with(b"GIF89a") => {
                "image/gif"
            }
            _ => return None,
        })
    }

    pub fn keep(content: &[u8], folder: &Path) -> Result<Self> {
        let (Some(media_type), Ok(size)) =
            (Self::media_type_of(content), imagesize::blob_size(content))
        else {
            bail!("it is not a whole JPEG, PNG, WebP or GIF image");
        };
        ensure!(
            content.len() <= MAX_BYTES && size.width.max(size.height) <= MAX_SIDE,
            "an image can be 3.75 MB and {MAX_SIDE} pixels a side; make a smaller copy with code, and read that"
        );
        let file = blake3::hash(content).to_hex()[..32].to_owned();
        write_private(&folder.join(&file), content)?;
        Ok(Self { file, media_type: media_type.into(), bytes: content.len() })
    }

    pub(super) fn is_in(&self, folder: &Path) -> bool {
        folder.join(&self.file).exists()
    }

    pub(super) fn base64(&self, folder: &Path) -> String {
        BASE64_STANDARD.encode(std::fs::read(folder.join(&self.file)).unwrap_or_default())
    }

    pub(super) fn data_url(&self, folder: &Path) -> String {
        format!("data:{};base64,{}", self.media_type, self.base64(folder))
    }
}

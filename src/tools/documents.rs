//! The text of a PDF or an office file. Its parser runs in a sealed container that has only that file.

use std::time::Duration;

use anyhow::Result;

use super::run_code::{Enclosure, Scratch};
use super::{Context, Output};
use crate::config::{Access, Home};
use crate::gate::Seal;
use crate::text;

const READING_TIME: Duration = Duration::from_mins(1);

/// A PDF, or a ZIP file such as an office document.
pub fn is_document(content: &[u8]) -> bool {
    content.starts_with(b"%PDF-") || content.starts_with(b"PK\x03\x04")
}

impl Context {
    /// The inner error says why it has none.
    pub(super) async fn text_of_document(
        &self,
        content: Vec<u8>,
    ) -> Result<Result<String, Output>> {
        let scratch = Scratch::new(&self.services.home);
        let given = Home::private_storage(scratch.0.join("given"))?;
        tokio::fs::write(given.join("workspace/document"), content).await?;
        self.services.folders.hand_over_workspace(&given)?;
        let enclosure = Enclosure {
            storage: scratch.0.clone(),
            seal: Seal { name: "the reader of a document".into(), ..<_>::default() }.into(),
            mounts: vec![("/given", given.join("workspace"), Access::Ro)],
            is_printed_whole: true,
            ..<_>::default()
        };
        let reader = match self.enclosed(enclosure).await? {
            Ok(reader) => reader,
            Err(failure) => return Ok(Err(failure)),
        };
        let ran = reader.run_sealed("steward-read /given/document", "", READING_TIME).await?;
        Ok(if ran.output.failed {
            let outside =
                ran.output.outside.map(|(source, said)| (source, text::tail(&said, 1000).into()));
            Err(Output {
                note: format!("The document could not be read. {}", ran.output.note),
                outside,
                ..ran.output
            })
        } else {
            Ok(ran.printed)
        })
    }
}

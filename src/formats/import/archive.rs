//! Zip archives.

use std::io::{Read, Seek};

use anyhow::{Context, Result};
use zip::ZipArchive;

use super::array::Budget;

pub struct Archive<R>(ZipArchive<R>);

impl<R: Read + Seek> Archive<R> {
    pub fn open(reader: R) -> Result<Self> {
        Ok(Self(
            ZipArchive::new(reader).context("it is not a whole zip archive")?,
        ))
    }

    pub fn names(&self) -> Vec<String> {
        self.0.file_names().flatten().map(String::from).collect()
    }

    /// A member, or its first `most` bytes.
    pub fn read(&mut self, name: &str, most: usize, budget: &Budget) -> Result<Vec<u8>> {
        let mut read = || {
            let member = self.0.by_name(name)?;
            let (mut bytes, length) = budget.reserve(&[most.min(member.size() as usize)])?;
            // The checksum is verified only on reading past the end.
            member
                .take((length + 1).min(most) as u64)
                .read_to_end(&mut bytes)?;
            anyhow::ensure!(
                bytes.len() == length,
                "its size is not the one that the archive states"
            );
            Ok(bytes)
        };
        read().with_context(|| format!("cannot unpack `{name}`"))
    }
}

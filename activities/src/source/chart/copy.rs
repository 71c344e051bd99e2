//! Copies a chart, its dependencies and its values files into one self-contained set of files.

use super::fetch::{ChartFetcher, ChartPackaging};
use crate::source::scratch::{ScratchDir, safe_join};
use crate::source::{SourceAccess, files, invalid, sops};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use slipway_contract::failure::{Code, Failure};
use slipway_contract::source::{ChartSource, ValuesSource, file_assignments};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use walkdir::WalkDir;

const FOLDER: &str = "chart";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CopiedChart {
    /// The chart's options. Its values files are among `files`.
    pub chart: ChartSource,
    /// Each file's contents, in base64.
    files: BTreeMap<PathBuf, String>,
    is_archive: bool,
}

pub async fn copy(chart: &ChartSource, access: SourceAccess<'_>) -> Result<CopiedChart, Failure> {
    let scratch = &mut ScratchDir::new()?;
    let fetched = ChartFetcher { scratch, access }
        .fetch(&chart.reference, chart.version.as_deref(), 0)
        .await?;
    let mut files = BTreeMap::new();
    for entry in WalkDir::new(&fetched.folder) {
        let entry = entry.map_err(|error| invalid("the chart", error))?;
        if entry.file_type().is_file()
            && let Ok(inner) = entry.path().strip_prefix(&fetched.folder)
        {
            let bytes =
                files::read(entry.path()).map_err(|cause| invalid(inner.display(), cause))?;
            files.insert(Path::new(FOLDER).join(inner), BASE64_STANDARD.encode(bytes));
        }
    }
    // The copy keeps the file's name, since helm's errors quote it.
    let mut add = |path: &Path, bytes: &[u8]| {
        let copy =
            Path::new(&files.len().to_string()).join(path.file_name().unwrap_or("values".as_ref()));
        files.insert(copy.clone(), BASE64_STANDARD.encode(bytes));
        copy
    };
    let read = |path: &Path| {
        files::read_values_or_patches(path, access)?.map_err(|cause| invalid(path.display(), cause))
    };
    let mut chart =
        ChartSource { reference: fetched.reference, version: fetched.version, ..chart.clone() };
    let leaves: Vec<&mut ValuesSource> =
        chart.values.iter_mut().flat_map(ValuesSource::leaves_mut).collect();
    for leaf in leaves {
        if let ValuesSource::File(path) = leaf {
            let bytes = read(path)?;
            let plain = sops::decrypt(&path.display().to_string(), &bytes, access).await?;
            *path = add(path, &plain.unwrap_or(bytes));
        }
    }
    for assignments in std::mem::take(&mut chart.set_file) {
        for (key, path) in
            file_assignments(&assignments).map_err(|it| Code::InvalidInput.because(it))?
        {
            chart.set_file.push(format!("{key}={}", add(path, &read(path)?).display()));
        }
    }
    Ok(CopiedChart { chart, files, is_archive: fetched.package == ChartPackaging::Archive })
}

impl CopiedChart {
    /// Writes the files into `folder`, and returns the chart's path relative to it.
    pub fn write_to(
        &self,
        scratch: &mut ScratchDir,
        folder: &Path,
    ) -> std::io::Result<&'static str> {
        for (name, text) in &self.files {
            let bytes = BASE64_STANDARD.decode(text).map_err(std::io::Error::other)?;
            scratch.write(&safe_join(folder, name)?, bytes.as_slice())?;
        }
        if !self.is_archive {
            return Ok(FOLDER);
        }
        const ARCHIVE: &str = "chart.tgz";
        std::fs::rename(scratch.pack(&folder.join(FOLDER))?, folder.join(ARCHIVE)).map(|()| ARCHIVE)
    }
}

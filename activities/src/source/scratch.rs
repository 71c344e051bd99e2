//! A private temporary folder for fetched files. It has a size limit, and is deleted on drop.

use super::{SourceAccess, files};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use slipway_contract::failure::{Code, Failure};
use slipway_policy::manifest::limits::RAW_BYTES;
use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};
use tempfile::TempDir;
use walkdir::WalkDir;

pub struct ScratchDir {
    folder: TempDir,
    /// How many more bytes may be written.
    room: u64,
    places: usize,
}

fn too_large() -> io::Error {
    io::Error::other(format!("it holds more than the limit of {} MiB", RAW_BYTES >> 20))
}

/// Joins an untrusted path, from an archive or a registry, to `folder`. Fails if it would escape.
pub fn safe_join(folder: &Path, path: &Path) -> io::Result<PathBuf> {
    if path.components().all(|it| matches!(it, Component::Normal(_) | Component::CurDir)) {
        Ok(folder.join(path))
    } else {
        Err(io::Error::other(format!("{} would lie outside its folder", path.display())))
    }
}

impl ScratchDir {
    pub fn new() -> Result<Self, Failure> {
        let mut builder = tempfile::Builder::new();
        let folder =
            builder.prefix("slipway-").permissions(Permissions::from_mode(0o700)).tempdir();
        let folder = folder.map_err(|error| {
            Code::Unavailable.because(format!("could not make a temporary folder: {error}"))
        })?;
        Ok(Self { folder, room: RAW_BYTES as u64, places: 0 })
    }

    /// Returns a new, unused path in the folder.
    pub fn new_path(&mut self) -> PathBuf {
        self.places += 1;
        self.folder.path().join(self.places.to_string())
    }

    pub fn write(&mut self, path: &Path, contents: impl Read) -> io::Result<()> {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        let written = io::copy(&mut contents.take(self.room + 1), &mut File::create(path)?)?;
        self.room = self.room.checked_sub(written).ok_or_else(too_large)?;
        Ok(())
    }

    pub fn unpack_gzipped(&mut self, bytes: &[u8], into: &Path) -> io::Result<()> {
        self.unpack(GzDecoder::new(bytes), into)
    }

    /// Packs a folder as a chart's archive, and returns the archive's path.
    pub fn pack(&mut self, folder: &Path) -> io::Result<PathBuf> {
        let path = self.new_path().with_extension("tgz");
        let mut tar = tar::Builder::new(GzEncoder::new(File::create(&path)?, Compression::fast()));
        tar.append_dir_all("chart", folder)?;
        tar.into_inner()?.finish()?;
        Ok(path)
    }

    /// Unpacks a tar archive. Creates only files and folders, so that no entry can be written
    /// through a link.
    pub fn unpack(&mut self, tar: impl Read, into: &Path) -> io::Result<()> {
        let mut bounded = tar.take(self.room + 1);
        let unpacked = self.unpack_entries(&mut bounded, into);
        // Read to the end, where gzip has its checksum.
        let drained = io::copy(&mut bounded, &mut io::sink());
        if bounded.limit() == 0 { Err(too_large()) } else { unpacked.and(drained).map(drop) }
    }

    fn unpack_entries(&mut self, tar: impl Read, into: &Path) -> io::Result<()> {
        fs::create_dir_all(into)?;
        for entry in tar::Archive::new(tar).entries()? {
            let entry = entry?;
            let name = entry.path()?.into_owned();
            let entry_type = entry.header().entry_type();
            if entry_type.is_file() {
                self.write(&safe_join(into, &name)?, entry)?;
            } else if !entry_type.is_dir() && !entry_type.is_pax_global_extensions() {
                return Err(io::Error::other(format!("{} is a link or a device", name.display())));
            }
        }
        Ok(())
    }

    /// Copies a folder, and follows the symlinks that `access` allows.
    pub fn copy(
        &mut self,
        from: &Path,
        to: &Path,
        access: SourceAccess<'_>,
    ) -> Result<io::Result<()>, Failure> {
        let entries = WalkDir::new(from).follow_links(true).into_iter();
        for entry in entries.filter_entry(|entry| entry.file_name() != ".git") {
            let entry = match entry {
                Ok(entry) => entry,
                Err(error) => return Ok(Err(error.into())),
            };
            if entry.path_is_symlink() {
                files::resolve(entry.path(), access).map(drop)?;
            }
            if entry.file_type().is_file()
                && let Ok(inner) = entry.path().strip_prefix(from)
                && let Err(error) =
                    File::open(entry.path()).and_then(|it| self.write(&to.join(inner), it))
            {
                return Ok(Err(error));
            }
        }
        Ok(Ok(()))
    }
}

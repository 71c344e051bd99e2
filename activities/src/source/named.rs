//! Reads the names given with `-f` or in a batch file: paths, URLs and standard input.

use super::{SourceAccess, SourceDocuments, SourceReadOptions};
use slipway_contract::failure::{Code, Failure};
use slipway_contract::source::Source;
use slipway_policy::identity::Digest;
use slipway_policy::record::Provenance;

fn is_url(name: &str) -> bool {
    name.starts_with("http://") || name.starts_with("https://")
}

pub async fn add_files(
    reading: &mut SourceDocuments,
    names: &[String],
    digests: &[Digest],
    recursive: bool,
) -> Result<Provenance, Failure> {
    let invalid = |why: &str| Code::InvalidInput.because(why);
    if names.iter().filter(|name| is_url(name) && !name.contains("#sha256=")).count()
        != digests.len()
    {
        return Err(invalid(
            "each URL needs its SHA-256: give --sha256 HEX once for each, or end the URL with #sha256=HEX",
        ));
    }
    let mut found = names.to_vec();
    let mut digests = digests.iter().cloned();
    for (index, name) in names.iter().enumerate() {
        let source = match name.split_once("#sha256=") {
            _ if name == "-" => {
                let bytes = tokio::task::spawn_blocking(|| super::read_bounded(std::io::stdin()))
                    .await
                    .unwrap_or_else(|error| Err(error.to_string()));
                reading.add_file("stdin".to_owned(), bytes, SourceAccess::UNRESTRICTED).await?;
                continue;
            }
            _ if name.starts_with("oci://") => Source::Oci(name.clone()),
            _ if !is_url(name) => Source::Paths(vec![name.into()]),
            Some((url, digest)) => Source::Url(
                url.to_owned(),
                digest.parse().map_err(|fault: String| invalid(&fault))?,
            ),
            None => Source::Url(
                name.clone(),
                digests.next().ok_or_else(|| invalid("a URL needs --sha256"))?,
            ),
        };
        let terms =
            SourceReadOptions { access: SourceAccess::UNRESTRICTED, recursive, recipe: None };
        match reading.add(&source, terms).await?.provenance {
            only if names.len() == 1 => return Ok(only),
            Provenance::Oci(pinned) => found[index] = pinned,
            _ => {}
        }
    }
    Ok(Provenance::Path(found))
}

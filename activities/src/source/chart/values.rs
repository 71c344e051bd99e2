//! Turns a chart's values into flags for helm, and merges them for the record.

use super::repository::parse;
use crate::source::scratch::ScratchDir;
use crate::source::{SourceAccess, files, invalid, program, sops};
use serde_json::{Map, Value, json};
use slipway_contract::failure::{Code, Failure};
use slipway_contract::source::{ChartSource, ValuesSource, file_assignments};
use slipway_policy::manifest::{ENCRYPTED, is_encrypted};
use slipway_policy::masking::ChartValues;
use slipway_policy::source::program::Program;
use std::ffi::OsString;
use std::path::PathBuf;

/// The `--values` and `--set` flags for helm. helm gets a copy of each file, since it could mistake
/// a file's name for a URL or for standard input.
#[derive(Default)]
pub struct ValueFlags {
    pub arguments: Vec<OsString>,
    /// The given values, for masking them in helm's errors.
    pub known: ChartValues,
}

impl ValueFlags {
    pub fn add_mapping(
        &mut self,
        values: &Map<String, Value>,
        scratch: &mut ScratchDir,
    ) -> Result<(), Failure> {
        if is_encrypted(&json!(values)) {
            return Err(invalid("values", ENCRYPTED));
        }
        self.add_file("values", json!(values).to_string().as_bytes(), scratch)
    }

    fn add_file(
        &mut self,
        name: &str,
        bytes: &[u8],
        scratch: &mut ScratchDir,
    ) -> Result<(), Failure> {
        self.known.add_file(bytes);
        self.arguments.extend(["--values".into(), copy(name, bytes, scratch)?.into()]);
        Ok(())
    }

    pub async fn add_given(
        &mut self,
        chart: &ChartSource,
        scratch: &mut ScratchDir,
        access: SourceAccess<'_>,
    ) -> Result<(), Failure> {
        let mut values = chart.values.clone();
        let leaves: Vec<&mut ValuesSource> =
            values.iter_mut().flat_map(ValuesSource::leaves_mut).collect();
        for leaf in leaves {
            match leaf {
                ValuesSource::Inline(values) => self.add_mapping(values, scratch)?,
                ValuesSource::File(path) => {
                    let name = path.display().to_string();
                    let bytes = files::read_values_or_patches(path, access)?
                        .map_err(|it| invalid(&name, it))?;
                    let plain = sops::decrypt(&name, &bytes, access).await?;
                    self.add_file(&name, &plain.unwrap_or(bytes), scratch)?;
                }
                ValuesSource::Several(_) => {}
            }
        }
        for (flag, all) in
            [("set", &chart.set), ("set-string", &chart.set_string), ("set-json", &chart.set_json)]
        {
            for assignments in all {
                self.known.add_assignments(assignments);
                self.arguments.push(format!("--{flag}={assignments}").into());
            }
        }
        for assignments in &chart.set_json {
            let json = assignments.split_once('=').map_or(assignments.as_str(), |(_, json)| json);
            self.known.add_file(json.as_bytes());
        }
        for assignments in &chart.set_file {
            for (key, path) in
                file_assignments(assignments).map_err(|it| Code::InvalidInput.because(it))?
            {
                let bytes = files::read_values_or_patches(path, access)?
                    .map_err(|it| invalid(path.display(), it))?;
                self.known.add_text(&String::from_utf8_lossy(&bytes));
                let copy = copy("file", &bytes, scratch)?;
                self.arguments.push(format!("--set-file={key}={}", copy.display()).into());
            }
        }
        Ok(())
    }

    /// Returns the values as helm merges them, by rendering a stub chart that only prints its
    /// values.
    pub async fn merged(&self, scratch: &mut ScratchDir) -> Result<Map<String, Value>, Failure> {
        #[derive(serde::Deserialize)]
        struct Printed {
            values: Option<Map<String, Value>>,
        }
        if self.arguments.is_empty() {
            return Ok(Map::new());
        }
        let folder = scratch.new_path();
        for (file, text) in [
            ("Chart.yaml", "{apiVersion: v2, name: values, version: 0.0.0}"),
            ("templates/values.yaml", "encoded: {{ dict \"values\" .Values | toJson | b64enc }}"),
        ] {
            scratch
                .write(&folder.join(file), text.as_bytes())
                .map_err(|error| invalid("values", error))?;
        }
        let mut helm = program::find(Program::Helm)?;
        helm.arg("template").args(&self.arguments).arg("--").arg(folder);
        let printed = program::run(&mut helm, |complaint| self.known.mask(complaint))
            .await
            .map_err(|complaint| {
                Code::InvalidInput
                    .because("helm could not read the values; nothing was changed")
                    .with_evidence(complaint.lines())
            })?;
        let printed =
            parse::<super::EncodedTemplateOutput>(&printed).and_then(|it| it.decode::<Printed>());
        Ok(printed.map_err(|cause| invalid("the values", cause))?.values.unwrap_or_default())
    }
}

/// Copies a file into the scratch folder under the same name, since helm's errors quote it.
fn copy(name: &str, bytes: &[u8], scratch: &mut ScratchDir) -> Result<PathBuf, Failure> {
    let path = scratch
        .new_path()
        .join(name.rsplit('/').next().unwrap_or_default().replace([',', '"'], "_"));
    scratch.write(&path, bytes).map_err(|error| invalid(name, error))?;
    Ok(path)
}

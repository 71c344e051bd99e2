//! Decides which CRDs of a chart's `crds/` go into its bundle.

use crate::cluster::Api;
use crate::concurrently::concurrently;
use crate::task::StackTask;
use slipway_contract::failure::{Code, Failure};
use slipway_policy::bundle::Bundle;
use slipway_policy::helm::crds::{CrdAction, CrdPolicy, differs};
use slipway_policy::identity::CRD;
use slipway_policy::manifest::Document;
use slipway_policy::record::Revision;

#[derive(Default)]
pub struct SelectedCrds {
    pub documents: Vec<Document>,
    pub notices: Vec<String>,
}

/// Selects the CRDs to deploy, by comparing each with the live one. `before` is the revision that
/// was last written to the cluster.
pub async fn choose(
    task: &StackTask,
    chooser: &CrdPolicy<'_>,
    before: Option<&Revision>,
    documents: Vec<Document>,
) -> Result<SelectedCrds, Failure> {
    let (crds, others): (Vec<_>, Vec<_>) = documents.into_iter().partition(|it| it.object.is(CRD));
    let api = Api::known(CRD);
    let keys = Vec::from_iter(crds.iter().map(|crd| crd.object.key()));
    let reads: Vec<_> = keys.iter().map(|key| task.cluster.get_key(&api, key)).collect();
    let reads = concurrently(reads).await;
    let mut chosen = SelectedCrds { documents: others, ..SelectedCrds::default() };
    let mut declared: Option<Bundle> = None;
    for ((mut crd, key), read) in crds.into_iter().zip(&keys).zip(reads) {
        let current = match read {
            // A caller who may not read CRDs has created none, and passes --skip-crds for that
            // reason.
            Err(error) if error.has_code(403) => None,
            read => read.map_err(|error| error.into_failure(format!("read {key}")))?,
        };
        let treatment = chooser.treatment(&crd.object, current.as_ref());
        let is_different = current.is_some_and(|current| differs(&crd.object, &current));
        if treatment != CrdAction::Deploy && !chooser.skip_crds && is_different {
            chosen.notices.push(format!(
                "{key} differs from the chart's, and is left alone, since it is not this stack's"
            ));
        }
        crd.object.release();
        match (treatment, before) {
            (CrdAction::Deploy, _) => chosen.documents.push(crd),
            (CrdAction::KeepAsDeclared, Some(revision)) => {
                if declared.is_none() {
                    declared = Some(task.store().bundle(&revision.bundle).await?);
                }
                let object = declared.as_ref().and_then(|bundle| bundle.objects.get(key)).cloned();
                chosen.documents.extend(object.map(|object| Document { object, ..crd }));
            }
            (CrdAction::KeepAsDeclared, None) if !is_different => chosen.documents.push(crd),
            (CrdAction::KeepAsDeclared, None) if chooser.skip_crds => {
                return Err(Code::InvalidInput.because(format!(
                    "{key} is this stack's and differs from the chart's, and the record does not say \
                     how it was declared; deploy once without --skip-crds"
                )));
            }
            _ => {}
        }
    }
    Ok(chosen)
}

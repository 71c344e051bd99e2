//! The calls that a batch makes before any of its stacks starts.

use super::CallContext;
use crate::batch::{self, SourceReader};
use crate::store::RecordStore;
use slipway_contract::batch::{SurveyInput, SurveyOptions};
use slipway_contract::failure::Failure;
use slipway_contract::preparation::{PrepareInput, PreparedStack};
use slipway_contract::view::is_listed;
use slipway_policy::batch::census::{RecordNamespaceSurvey, RecordedStack};
use slipway_policy::record::Lifecycle;

pub async fn prepare(
    context: &CallContext,
    PrepareInput { work }: PrepareInput,
) -> Result<Vec<PreparedStack>, Failure> {
    context.journal.begin("checking the batch", 0);
    let mut prepared = batch::prepare(&context.engine, &work, SourceReader::Worker).await?;
    for preview in prepared.iter_mut().flat_map(|it| &mut it.preview) {
        preview.cap_as_one_of(work.batch_size);
    }
    Ok(prepared)
}

/// Lists the recorded stacks that belong to a batch or match a selector.
pub async fn survey(
    context: &CallContext,
    input: SurveyInput,
) -> Result<RecordNamespaceSurvey, Failure> {
    let site = context.engine.site(&input.place.target(()), context.journal.clone()).await?;
    let mut survey = RecordNamespaceSurvey {
        context: site.cluster.context().to_owned(),
        record_namespace: input
            .place
            .record_namespace
            .unwrap_or(site.settings.record_namespace.clone()),
        server: site.cluster.server(),
        stacks: Vec::new(),
        places: Default::default(),
        unreadable: Vec::new(),
    };
    let SurveyOptions { batch, selector } = input.options;
    for (name, stored) in RecordStore::all(&site.cluster, &survey.record_namespace).await? {
        let (Ok(label), Ok(stored)) = (name.parse(), stored) else {
            survey.unreadable.push(name);
            continue;
        };
        let head = &stored.head;
        let membership = stored.head.membership();
        let is_there = is_listed(head, site.cluster.now())
            && !matches!(head.life(), Lifecycle::TornDown { .. });
        let is_member = batch.is_none() || membership.map(|it| &it.batch) == batch.as_ref();
        // A stack that has never begun a revision has had no chance to get its labels.
        let matches = selector
            .as_ref()
            .is_none_or(|it| !head.revisions().is_empty() && it.matches(head.labels()));
        if is_there && is_member && matches {
            survey.places.extend(membership.iter().flat_map(|it| it.places.clone()));
            survey.stacks.push(RecordedStack {
                name: label,
                record_uid: stored.uid().to_owned(),
                labels: head.labels().clone(),
                depends_on: head.depends_on(),
                is_protected: head.protected_by().is_some(),
                is_variable: membership.is_some_and(|it| it.is_variable),
                teardown: membership.map(|it| it.teardown).unwrap_or_default(),
                read_at: site.cluster.now(),
            });
        }
    }
    Ok(survey)
}

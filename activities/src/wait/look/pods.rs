//! Looking past a workload, at the pods of its current revision.

use super::Look;
use crate::cluster::{Api, Filter, Watched};
use crate::wait::facts::Question;
use crate::wait::standing::{Stance, Standing};
use slipway_contract::failure::Code;
use slipway_policy::diagnosis::{self, Need, Others, Outlook, Scene};
use slipway_policy::identity::{DEPLOYMENT, EVENT, GroupKind, KnownKind, POD, REPLICA_SET};
use slipway_policy::object::{Fields, Object};
use slipway_policy::period::Period;
use std::collections::BTreeMap;

impl<'a> Look<'a> {
    fn nearby(&mut self, namespace: Option<&str>, kinds: &[KnownKind]) -> Option<Vec<&'a Object>> {
        let watch = |kind: &KnownKind| {
            let watched = Watched { api: Api::known(*kind), filter: Filter::within(namespace) };
            self.seen.followed.extend((*kind == POD).then(|| watched.clone()));
            self.watch(watched)
        };
        let copies: Vec<_> = kinds.iter().map(watch).collect();
        Some(
            copies
                .into_iter()
                .collect::<Option<Vec<_>>>()?
                .into_iter()
                .flat_map(BTreeMap::values)
                .collect(),
        )
    }

    pub(super) fn follow_pods(&mut self, workload: &'a Object, standing: &mut Standing) {
        let is_done = standing.stance == Stance::Done;
        let is_old_news = workload
            .time("/status/completionTime")
            .is_some_and(|ended| Period::between(ended, self.memory.began) > Period::seconds(10));
        let has_none = workload.number("/spec/replicas") == Some(0);
        if has_none || (is_done && is_old_news) {
            return;
        }
        let revisions =
            if workload.is(DEPLOYMENT) { REPLICA_SET } else { ("apps", "ControllerRevision") };
        let wanted = [
            (POD, true),
            (revisions, workload.is(DEPLOYMENT) || workload.kind() == "DaemonSet"),
            (EVENT, !is_done),
        ];
        let kinds: Vec<KnownKind> =
            wanted.into_iter().filter(|(_, is_wanted)| *is_wanted).map(|(kind, _)| kind).collect();
        let Some(nearby) = self.nearby(workload.namespace(), &kinds) else {
            standing.stance = Stance::Unseen;
            return;
        };
        self.seen
            .questions
            .extend(diagnosis::needs(workload, &nearby).into_iter().map(Question::Present));
        self.seen.streams.extend(diagnosis::streamable(workload, &nearby));
        let (known, memory) = (self.known, &mut *self.memory);
        let kinds = [standing.key.kind.clone(), GroupKind::from(POD)];
        let fatal: Vec<_> = kinds
            .iter()
            .flat_map(|kind| memory.rules.fatal_messages(kind))
            .map(|fatal| (fatal.contains, fatal.advice))
            .collect();
        let others = memory.prospects.iter().filter(|(other, _)| **other != standing.key);
        let scene = Scene {
            workload,
            nearby: &nearby,
            // What has not been looked up yet must not be taken as missing.
            present: &|need: &Need| known.holds(&Question::Present(need.clone())).unwrap_or(true),
            now: self.now,
            wait_began: memory.began,
            others: others.map(|(_, prospect)| *prospect).max().unwrap_or_default(),
            patience: &memory.patience,
            fatal: &fatal,
        };
        let observed =
            memory.observers.entry(workload.uid().to_owned()).or_default().observe(&scene);
        standing.stance = match (observed.outlook, standing.stance) {
            (Outlook::Doomed, _) => Stance::Failed(Code::NotReady),
            (Outlook::Settling | Outlook::Crashing, Stance::Done) => Stance::Waiting,
            // Only the diagnosis knows whether that deadline was this rollout's.
            (_, Stance::Failed(_)) if standing.word == diagnosis::DEADLINE_PASSED => {
                Stance::Waiting
            }
            (_, stance) => stance,
        };
        let prospect = match (standing.stance, memory.prospects.get(&standing.key)) {
            (Stance::Waiting, _) => observed.to_others,
            // It has come up on its last try, so those that need it get one more.
            (Stance::Done, Some(Others::Undecided)) => Others::Progressing,
            _ => Others::Still,
        };
        if prospect != Others::Still {
            self.prospects.insert(standing.key.clone(), prospect);
        }
        standing.news = observed.news;
        if let Some(trouble) = observed.trouble.filter(|_| standing.stance != Stance::Done) {
            (standing.word, standing.reason) = (trouble.word.clone(), trouble.summary.clone());
            standing.trouble = Some(trouble);
        } else if is_done && standing.stance == Stance::Waiting {
            (standing.word, standing.reason) = (
                "SETTLING".to_owned(),
                "a container has only just started, and must stay up".to_owned(),
            );
        }
    }
}

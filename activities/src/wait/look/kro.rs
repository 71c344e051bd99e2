//! Looking past what kro says of RGDs and instances.

use super::Look;
use crate::cluster::{Api, Filter, Watched};
use crate::family;
use crate::wait::facts::Question;
use crate::wait::standing::{Stance, Standing};
use slipway_policy::health::{self, State};
use slipway_policy::identity::RGD;
use slipway_policy::kro::{self, graph};
use slipway_policy::live::Live;
use slipway_policy::object::{Fields, Object};
use slipway_policy::period::Period;

/// After an RGD changes, nothing says which revision an instance has reached. So an instance and
/// its children must have been still for this long, if its RGD changed as lately as that.
const SETTLING: Period = Period::seconds(5);
const RECENT: Period = Period::seconds(60);

impl<'a> Look<'a> {
    /// An unknown field is a typo, unless a kind that the graph uses has only just gained it.
    pub(super) fn excuse_graph(&mut self, rgd: &Object, standing: &mut Standing) {
        let questions: Vec<Question> = graph::used_kinds(rgd)
            .into_iter()
            .filter(|kind| !kind.is_built_in())
            .map(Question::JustChanged)
            .collect();
        let answers: Option<Vec<bool>> =
            questions.iter().map(|question| self.known.holds(question)).collect();
        self.seen.questions.extend(questions);
        match answers {
            None => standing.stance = Stance::Unseen,
            Some(answers) if answers.contains(&true) => {
                (standing.stance, standing.word) = (Stance::Waiting, "WaitingForSchema".to_owned());
                standing.reason = format!(
                    "a kind that it uses has just changed, and kro's cache of it takes about 330 s to expire: {}",
                    standing.reason
                );
            }
            Some(_) => {}
        }
    }

    pub(super) fn follow_children(&mut self, instance: &'a Object, standing: &mut Standing) {
        let live = Live::of(instance);
        if kro::whereabouts(&live).0.iter().any(|kind| self.known.catalog.get(kind).is_none()) {
            self.seen.questions.insert(Question::Kinds);
        }
        let mut state = format!("{:?}", live.meta.generation);
        for (api, filter) in family::places(&self.known.catalog, &live).unwrap_or_default() {
            if !health::has_readiness(&api.kind, &self.memory.rules) {
                continue;
            }
            let watched = Watched { api, filter: filter.labelled(kro::INSTANCE_ID) };
            match self.mirror.fault(&watched) {
                Some(fault) if fault.has_code(403) => self.site.journal.warn(format!(
                    "the children of {} could not all be watched: {fault}",
                    standing.key
                )),
                Some(fault) if standing.stance == Stance::Done => {
                    (standing.stance, standing.reason) = (Stance::Waiting, fault.to_string())
                }
                _ => {}
            }
            self.seen.followed.insert(watched.clone());
            let Some(objects) = self.watch(watched) else {
                standing.stance = Stance::Unseen;
                continue;
            };
            for child in
                objects.values().filter(|child| child.label(kro::INSTANCE_ID) == Some(live.uid()))
            {
                state += &format!(" {}:{}", child.uid(), child.at("/metadata/generation"));
                self.examine(child, Some(&standing.key));
            }
        }
        if standing.stance == Stance::Done {
            self.let_settle(state, standing);
        }
    }

    fn let_settle(&mut self, state: String, standing: &mut Standing) {
        let Some(api) = Api::find(&self.known.catalog, &RGD.into()) else { return };
        let Some(rgds) = self.watch(Watched { api, filter: Filter::default() }) else {
            standing.stance = Stance::Unseen;
            return;
        };
        let Some(rgd) = rgds
            .values()
            .find(|rgd| graph::generated_kind(rgd).as_ref() == Some(&standing.key.kind))
        else {
            return;
        };
        let written = rgd
            .items("/metadata/managedFields")
            .iter()
            .filter_map(|entry| entry.time("/time"))
            .max();
        if rgd.number("/metadata/generation") <= Some(1)
            || written.is_none_or(|written| Period::between(written, self.memory.began) > RECENT)
        {
            return;
        }
        let graph = health::assess(rgd, &self.memory.rules, &health::Facts::default()).state;
        let state = format!("{state} {} {graph}", rgd.at("/metadata/generation"));
        if !self.has_lasted(&standing.key, state, SETTLING) || graph == State::Progressing {
            (standing.stance, standing.word) = (Stance::Waiting, "SETTLING".to_owned());
            standing.reason =
                format!("{} has just changed, so its earlier Ready proves nothing", rgd.key());
        }
    }
}

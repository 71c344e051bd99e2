//! The rules in force: the user's, then the shipped ones.

use super::{FatalMessage, Rule};
use crate::identity::GroupKind;
use serde::Deserialize;
use std::sync::LazyLock;

const FILES: [&str; 7] = [
    include_str!("argo.toml"),
    include_str!("data.toml"),
    include_str!("flux.toml"),
    include_str!("infrastructure.toml"),
    include_str!("networking.toml"),
    include_str!("operations.toml"),
    include_str!("passive.toml"),
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RuleFile {
    rule: Vec<Rule>,
}

static SHIPPED: LazyLock<Vec<Rule>> = LazyLock::new(|| {
    let parse = |text| toml::from_str::<RuleFile>(text).expect("the shipped rules are valid");
    FILES.into_iter().flat_map(|text| parse(text).rule).collect()
});

/// The default is the shipped rules alone.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    user: Vec<Rule>,
}

impl Rules {
    /// The user's rules win over the shipped ones, and earlier rules over later ones.
    pub fn with(user: Vec<Rule>) -> Self {
        Self { user }
    }

    pub fn fatal_messages(&self, kind: &GroupKind) -> Vec<FatalMessage> {
        self.for_kind(kind).flat_map(|rule| rule.fatal.iter().cloned()).collect()
    }

    pub(super) fn for_kind(&self, kind: &GroupKind) -> impl Iterator<Item = &Rule> {
        self.user.iter().chain(SHIPPED.iter()).filter(move |rule| rule.covers(kind))
    }
}

//! Which stacks count as dropped from a named batch.

use crate::support::{at, seeded};
use proptest::prelude::*;
use slipway_policy::batch::census::*;
use std::collections::BTreeSet;

fn place(context: &str) -> RecordPlace {
    let record_namespace = Some("records".parse().unwrap());
    RecordPlace { context: Some(context.to_owned()), task_queue: None, record_namespace }
}

/// A context, its API server if that answers, and the batch's stacks there.
type Site<'a> = (&'a str, Option<&'a str>, Vec<&'a str>);

fn survey(
    (context, server, stacks): &Site<'_>,
    named: &[KnownPlace],
) -> Result<RecordNamespaceSurvey, String> {
    let server = server.ok_or("out of reach")?;
    let recorded = |name: &&str| RecordedStack {
        name: name.parse().unwrap(),
        record_uid: format!("{server}/{name}"),
        labels: Default::default(),
        depends_on: Vec::new(),
        is_protected: false,
        is_variable: false,
        teardown: Default::default(),
        read_at: at(0),
    };
    Ok(RecordNamespaceSurvey {
        context: (*context).to_owned(),
        record_namespace: "records".parse().unwrap(),
        server: server.to_owned(),
        stacks: stacks.iter().map(recorded).collect(),
        places: named.iter().cloned().collect(),
        unreadable: Vec::new(),
    })
}

fn listed(context: &str, name: &str) -> ListedStack {
    ListedStack { name: name.parse().unwrap(), place: place(context), variable_entry: None }
}

/// Every record names each of `sites`, with a server that has the context's name.
fn take_census(listed: Vec<ListedStack>, sites: &[Site<'_>]) -> DroppedStackFindings {
    let known = |site: &Site<'_>| KnownPlace { place: place(site.0), server: site.0.to_owned() };
    let named: Vec<_> = sites.iter().map(known).collect();
    let mut census = DroppedStackSearch::new(listed, true);
    while let places = census.next_places()
        && !places.is_empty()
    {
        for asked in places {
            let site = sites.iter().find(|site| place(site.0) == asked).unwrap();
            census.add(asked, survey(site, &named));
        }
    }
    census.finish()
}

fn dropped(findings: &DroppedStackFindings) -> Vec<&str> {
    findings.dropped.iter().map(|(_, stack)| stack.record_uid.as_str()).collect()
}

#[test]
fn a_context_that_has_left_the_file_is_still_searched() {
    let sites = [("east", Some("east"), vec!["web"]), ("west", Some("west"), vec!["web"])];
    assert_eq!(dropped(&take_census(vec![listed("east", "web")], &sites)), ["west/web"]);
}

#[test]
fn a_context_that_is_out_of_reach_or_now_means_another_server_is_only_warned_of() {
    for server in [None, Some("another")] {
        let sites = [("east", Some("east"), vec!["web"]), ("west", server, vec!["web"])];
        let findings = take_census(vec![listed("east", "web")], &sites);
        assert!(findings.dropped.is_empty() && findings.warnings[0].contains("west"));
        assert_eq!(findings.places.len(), 2, "the next run must look there again");
    }
}

#[test]
fn an_entry_that_a_flag_places_may_be_in_any_context() {
    let sites = [("east", Some("east"), vec!["web"]), ("west", Some("west"), vec!["web"])];
    let entry = ListedStack { variable_entry: Some("web".to_owned()), ..listed("east", "web") };
    assert!(take_census(vec![entry], &sites).dropped.is_empty());
}

#[test]
fn an_entry_whose_name_has_a_variable_may_mean_any_name_that_fits_it() {
    let stacks = vec!["a-web-prod", "b-web-staging", "a-api-prod", "web-prod"];
    let written = "${{vars.team}}-web-${{ vars.env }}".to_owned();
    let entry = ListedStack { variable_entry: Some(written), ..listed("east", "b-web-staging") };
    let findings = take_census(vec![entry], &[("east", Some("east"), stacks)]);
    assert_eq!(dropped(&findings), ["east/a-api-prod", "east/web-prod"]);
}

#[test]
fn the_records_together_name_every_place() {
    let known =
        |number| KnownPlace { place: place(&format!("c{number:02}")), server: String::new() };
    let all: Vec<_> = (0..40).map(known).collect();
    let mut reached = BTreeSet::from([all[17].clone()]);
    for _ in 0..4 {
        reached.extend(reached.clone().iter().flat_map(|it| places_to_name(&all, &it.place)));
    }
    assert_eq!(reached.len(), all.len());
}

proptest! {
    #![proptest_config(seeded())]

    /// Contexts may be two names of one server, and any of them may fail to answer.
    #[test]
    fn a_stack_that_the_file_lists_is_never_dropped(
        servers in prop::array::uniform3(prop::sample::select(vec!["a", "b", "c"])),
        answers in prop::array::uniform3(any::<bool>()),
        file in prop::collection::vec((0..3_usize, prop::sample::select(vec!["x", "y", "z"])), 1..6),
    ) {
        let contexts = ["a", "b", "c"];
        let site = |at: usize| (contexts[at], answers[at].then_some(servers[at]), vec!["x", "y", "z"]);
        let stacks = file.iter().map(|(at, name)| listed(contexts[*at], name)).collect();
        let findings = take_census(stacks, &[0, 1, 2].map(site));
        for (at, name) in &file {
            let uid = format!("{}/{name}", servers[*at]);
            prop_assert!(!dropped(&findings).contains(&uid.as_str()));
        }
    }
}

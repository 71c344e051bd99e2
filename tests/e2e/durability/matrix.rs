//! A fault at each mutating request in turn, of a deploy, an update with prune, and a teardown.

use super::worker_behind;
use slipway_tests::harness::*;
use slipway_tests::proxy::Verdict;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

const SEED: u64 = 7;
const SAMPLE: usize = 8;
const AT_ONCE: usize = 8;

const DEFINITIONS: &str = "
    {apiVersion: v1, kind: Namespace, metadata: {name: $NS}}
    ---
    {apiVersion: v1, kind: Namespace, metadata: {name: $NS-shared}}
    ---
    apiVersion: kro.run/v1alpha1
    kind: ResourceGraphDefinition
    metadata: {name: $STACK}
    spec:
      schema: {group: $GROUP, apiVersion: v1alpha1, kind: Site, spec: {text: string}}
      resources:
        - {id: page, template: {apiVersion: v1, kind: ConfigMap, metadata: {name: page}, data: {text: '${schema.spec.text}'}}}
    ---
    {apiVersion: v1, kind: ConfigMap, metadata: {name: guest, namespace: $NS-shared}}
    ---
    {apiVersion: $GROUP/v1alpha1, kind: Site, metadata: {name: home, namespace: $NS}, spec: {text: VERSION}}
    ---
    {apiVersion: v1, kind: ConfigMap, metadata: {name: only-in-VERSION, namespace: $NS}}
";
const BYSTANDER: &str = "
    {apiVersion: v1, kind: Namespace, metadata: {name: $NS-shared}}
    ---
    {apiVersion: v1, kind: Secret, metadata: {name: bystander, namespace: $NS-shared}, stringData: {k: theirs}}
";

#[derive(Clone, Copy, Debug)]
enum Fault {
    /// With a 503, which the operation must get past by itself.
    Refused,
    /// With a 403, which may fail the operation or leave a mark, with a warning. The same command is then run again.
    Denied,
    ResponseLost,
    WorkerKilled,
}

const FAULTS: [Fault; 4] =
    [Fault::Refused, Fault::Denied, Fault::ResponseLost, Fault::WorkerKilled];

/// What there is after one operation, with the test's own names taken out.
type State = BTreeMap<String, String>;

#[derive(Default)]
struct Story {
    states: Vec<State>,
    /// How many mutating requests each operation made.
    requests: Vec<usize>,
    faults: usize,
}

fn state(t: &Case) -> State {
    let mut objects: Vec<Object> =
        ["Namespace/$NS", "Namespace/$NS-shared", "RGD/$STACK", "CRD/sites.$GROUP"]
            .iter()
            .filter_map(|name| t.find(name))
            .collect();
    for (kind, collection) in [
        ("ConfigMap", "ConfigMap/$NS"),
        ("ConfigMap", "ConfigMap/$NS-shared"),
        ("Secret", "Secret/$NS-shared"),
    ] {
        objects.extend(
            t.list(collection)
                .into_iter()
                .filter(|object| object.name() != "kube-root-ca.crt")
                .map(|mut object| {
                    object.set(&["kind"], kind);
                    object
                }),
        );
    }
    objects.extend(t.find("Site.$GROUP/home"));
    let describe = |object: &Object| {
        let is_ours = |(name, _): &(&String, &Value)| name.contains("slipway.dev");
        let marks = ["/metadata/labels", "/metadata/annotations"]
            .iter()
            .filter_map(|at| object.at(at).as_object())
            .flatten()
            .filter(is_ours);
        // A holder label's value is a digest of contents that have the test's names in them.
        let marks: Vec<String> = marks
            .map(|(name, value)| {
                if name.starts_with("slipway.dev") {
                    format!("{name}={value}")
                } else {
                    name.clone()
                }
            })
            .collect();
        format!(
            "{marks:?} {} {} terminating={}",
            object.at("/data"),
            object.at("/spec/text"),
            !object.at("/metadata/deletionTimestamp").is_null()
        )
    };
    let mut state: State = objects
        .iter()
        .map(|object| (format!("{} {}", object.kind(), object.name()), describe(object)))
        .collect();
    let records = t
        .list("Secret/slipway-system")
        .into_iter()
        .filter(|secret| secret.label("slipway.dev/record-of") == Some(&t.names.stack));
    if records.count() > 0 {
        let status = t.slipway(&["status", "$STACK", "-o", "json"]).succeeds().json();
        let tracked: Vec<&Value> =
            status.items("/objects").iter().map(|object| &object["name"]).collect();
        state.insert("record".to_owned(), format!("{} {tracked:?}", status["outcome"]));
    }
    state
        .into_iter()
        .map(|(name, contents)| {
            (name.replace(&t.names.stack, "X"), contents.replace(&t.names.stack, "X"))
        })
        .collect()
}

/// Runs the three operations, each with `fault` at its mutating request of that number.
fn story(fault: Option<(Fault, usize)>) -> Story {
    let t = Case::new("fault");
    t.apply(BYSTANDER);
    let bystander = t.get("Secret/$NS-shared/bystander");
    let (proxy, mut story) = (t.proxy(), Story::default());
    let mut worker = worker_behind(&t, &proxy);
    for version in [Some("one"), Some("two"), None] {
        let (count, hit, victim) =
            (Arc::new(AtomicUsize::new(0)), Arc::new(Mutex::new(None)), worker.clone());
        let (counter, hitter) = (count.clone(), hit.clone());
        proxy.on_request(move |request| {
            let number = request.is_mutating().then(|| counter.fetch_add(1, SeqCst));
            let Some((fault, _)) = fault.filter(|(_, at)| number == Some(*at)) else {
                return Verdict::Pass;
            };
            *hitter.lock().expect("no holder panics") =
                Some(format!("{fault:?} at {} {}", request.method, request.path));
            match fault {
                Fault::Refused => Verdict::Refuse(503),
                Fault::Denied => Verdict::Refuse(403),
                Fault::ResponseLost => Verdict::LoseResponse,
                Fault::WorkerKilled => {
                    victim.kill();
                    Verdict::Pass
                }
            }
        });
        let begin = || match version {
            Some(version) => t
                .with_manifest(
                    "deploy",
                    &DEFINITIONS.replace("VERSION", version),
                    &["--prune", "--timeout", "100s"],
                )
                .spawn(),
            None => t.command(&["teardown", "$STACK", "--yes", "--timeout", "100s"]).spawn(),
        };
        let command = begin();
        eventually("the command to end", || {
            if !worker.is_running() {
                worker = worker_behind(&t, &proxy);
            }
            !command.is_running()
        });
        let (run, hit) = (command.wait(), hit.lock().expect("no holder panics").clone());
        proxy.on_request(|_| Verdict::Pass);
        let is_unfinished = !run.status.success()
            || run.stdout.contains("keeps the stack's marks")
            || run.stderr.contains("keeps the stack's marks");
        let run = if matches!(fault, Some((Fault::Denied, _))) && is_unfinished {
            begin().wait()
        } else {
            run
        };
        assert!(run.status.success(), "{version:?} with {hit:?}: {run}");
        if version == Some("two") {
            t.await_object("ConfigMap/page", |page| page.text("/data/text") == version);
        }
        story.states.push(state(&t));
        story.requests.push(count.load(SeqCst));
        story.faults += usize::from(hit.is_some());
    }
    assert_eq!(t.get("Secret/$NS-shared/bystander"), bystander, "with {fault:?}");
    story
}

/// Checks the cases that `choose` leaves against a clean run, and prints how many faults that was.
fn prove(choose: impl FnOnce(&mut Vec<(Fault, usize)>)) {
    let clean = story(None);
    assert_eq!(
        clean.states[2].keys().collect::<Vec<_>>(),
        ["Namespace X-ns-shared", "Secret bystander"]
    );
    let most = clean.requests.iter().copied().max().expect("three operations");
    let mut cases: Vec<_> = (0..most).flat_map(|at| FAULTS.map(|fault| (fault, at))).collect();
    choose(&mut cases);
    let (runs, cases, faults) = (cases.len(), Mutex::new(cases), AtomicUsize::new(0));
    let next = || cases.lock().expect("no holder panics").pop();
    std::thread::scope(|scope| {
        for _ in 0..AT_ONCE {
            scope.spawn(|| {
                while let Some(case) = next() {
                    let story = story(Some(case));
                    for (state, expected) in story.states.iter().zip(&clean.states) {
                        for name in state.keys().chain(expected.keys()) {
                            assert_eq!(state.get(name), expected.get(name), "{name} with {case:?}");
                        }
                    }
                    faults.fetch_add(story.faults, SeqCst);
                }
            });
        }
    });
    let faults = faults.into_inner();
    assert!(faults > 0);
    println!(
        "{faults} faults in {runs} runs each ended as the clean run, whose operations made {:?} mutating requests",
        clean.requests
    );
}

#[test]
fn a_seeded_sample_of_faults_ends_as_the_clean_run() {
    prove(|cases| {
        let mut random = fastrand::Rng::with_seed(SEED);
        let most = cases.len() / FAULTS.len();
        *cases = FAULTS
            .into_iter()
            .cycle()
            .take(SAMPLE)
            .map(|fault| (fault, random.usize(..most)))
            .collect();
    });
}

#[test]
#[ignore = "takes many minutes"]
fn every_fault_at_every_request_ends_as_the_clean_run() {
    prove(|_| {});
}

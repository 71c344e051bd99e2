//! A fault at each mutating request in turn, of every operation of every story. Each run must end
//! as the clean run does, and each report must agree with the API server's audit log.

mod audit;
mod state;
mod stories;

use super::worker_behind;
use slipway_tests::harness::*;
use slipway_tests::proxy::{FaultProxy, Verdict};
use state::{State, state};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};
use stories::{Ending, STORIES, Story};

const SEED: u64 = 7;
const SAMPLE: usize = 8;
const AT_ONCE: usize = 8;

const BYSTANDER: &str = "
    {apiVersion: v1, kind: Namespace, metadata: {name: $NS-shared}}
    ---
    {apiVersion: v1, kind: Secret, metadata: {name: bystander, namespace: $NS-shared}, stringData: {k: theirs}}
";

#[derive(Clone, Copy, Debug)]
enum Fault {
    /// With a 503, which the operation must get past by itself.
    Refused,
    /// With a 403, which may fail the operation or leave a mark, with a warning. The same command
    /// is then run again.
    Denied,
    ResponseLost,
    WorkerKilled,
}

const FAULTS: [Fault; 4] =
    [Fault::Refused, Fault::Denied, Fault::ResponseLost, Fault::WorkerKilled];

/// One run of a story.
#[derive(Default)]
struct Telling {
    states: Vec<State>,
    /// How many mutating requests each operation made.
    requests: Vec<usize>,
    faults: usize,
}

/// What the proxy has seen of one operation.
#[derive(Default)]
struct Seen {
    requests: AtomicUsize,
    hit: OnceLock<String>,
}

/// A story's index, a fault, and the number of the request to aim it at.
type Trial = (usize, Fault, usize);

fn aim(proxy: &FaultProxy, fault: Option<(Fault, usize)>, victim: Running) -> Arc<Seen> {
    let shared = Arc::new(Seen::default());
    let seen = shared.clone();
    proxy.on_request(move |request| {
        let number = request.is_mutating().then(|| seen.requests.fetch_add(1, SeqCst));
        let Some((fault, _)) = fault.filter(|(_, at)| number == Some(*at)) else {
            return Verdict::Pass;
        };
        seen.hit.get_or_init(|| format!("{fault:?} at {} {}", request.method, request.path));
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
    shared
}

/// Runs the operation, and replaces the worker if it dies meanwhile.
fn supervise(
    t: &Case,
    proxy: &FaultProxy,
    worker: &mut Running,
    operation: fn(&Case) -> Ending,
) -> Ending {
    std::thread::scope(|scope| {
        let running = scope.spawn(|| operation(t));
        eventually("the operation ends", || {
            let has_ended = running.is_finished();
            if !worker.is_running() {
                *worker = worker_behind(t, proxy);
            }
            has_ended
        });
        running.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// Runs the story's operations, each with `fault` at its mutating request of that number.
fn tell(story: &Story, fault: Option<(Fault, usize)>) -> Telling {
    let t = Case::new("fault");
    t.apply(BYSTANDER);
    let bystander = t.get("Secret/$NS-shared/bystander");
    let (proxy, mut telling) = (t.proxy(), Telling::default());
    let mut worker = worker_behind(&t, &proxy);
    (story.prepare)(&t);
    t.take_audit();
    for (index, &operation) in story.operations.iter().enumerate() {
        let (earlier, seen) = (proxy.log().len(), aim(&proxy, fault, worker.clone()));
        let mut ending = supervise(&t, &proxy, &mut worker, operation);
        proxy.on_request(|_| Verdict::Pass);
        let hit = seen.hit.get();
        let was_denied = hit.is_some() && matches!(fault, Some((Fault::Denied, _)));
        if was_denied && (!ending.is_as_meant || ending.leaves_doubt) {
            let again = operation(&t);
            ending.is_as_meant = again.is_as_meant;
            ending.reports.extend(again.reports);
            ending.transcript += &again.transcript;
        }
        let context = format!(
            "{}, operation {index}, with {fault:?}, {hit:?}:\n{}",
            story.name, ending.transcript
        );
        assert!(ending.is_as_meant, "{context}");
        audit::compare(&ending.reports, &t.take_audit(), &proxy.log()[earlier..], &context);
        telling.states.push(state(&t, story.singles));
        telling.requests.push(seen.requests.load(SeqCst));
        telling.faults += usize::from(hit.is_some());
    }
    assert_eq!(t.get("Secret/$NS-shared/bystander"), bystander, "{} with {fault:?}", story.name);
    telling
}

fn clean_runs() -> Vec<Telling> {
    let clean: Vec<Telling> = std::thread::scope(|scope| {
        let runs = STORIES.each_ref().map(|story| scope.spawn(move || tell(story, None)));
        runs.map(|run| run.join().expect("the clean run passes")).into()
    });
    for (story, clean) in STORIES.iter().zip(&clean) {
        let last = clean.states.last().expect("a story has operations");
        assert_eq!(last.keys().collect::<Vec<_>>(), story.leaves, "{}", story.name);
    }
    clean
}

/// Checks trials against clean runs, and prints how many faults that was. `choose` is given the
/// most requests that an operation of each story makes.
fn prove(choose: impl FnOnce(&[usize]) -> Vec<Trial>) {
    let clean = clean_runs();
    let most = clean.iter().map(|clean| clean.requests.iter().copied().max().unwrap_or(0));
    let trials = choose(&most.collect::<Vec<_>>());
    let (runs, faults) = (trials.len(), AtomicUsize::new(0));
    let trials = Mutex::new(trials.into_iter());
    let next = || trials.lock().expect("no holder panics").next();
    std::thread::scope(|scope| {
        for _ in 0..AT_ONCE {
            scope.spawn(|| {
                while let Some((index, fault, at)) = next() {
                    let story = &STORIES[index];
                    let telling = tell(story, Some((fault, at)));
                    for (state, expected) in telling.states.iter().zip(&clean[index].states) {
                        assert_eq!(state, expected, "{} with {fault:?} at {at}", story.name);
                    }
                    faults.fetch_add(telling.faults, SeqCst);
                }
            });
        }
    });
    let faults = faults.into_inner();
    assert!(faults > 0);
    for (story, clean) in STORIES.iter().zip(&clean) {
        println!("{}: its operations make {:?} mutating requests", story.name, clean.requests);
    }
    println!("{faults} faults in {runs} runs each ended as the clean run, and as reported");
}

#[test]
#[ignore = "takes over a minute"]
fn a_seeded_sample_of_faults_ends_as_the_clean_run() {
    prove(|most| {
        let mut random = fastrand::Rng::with_seed(SEED);
        let pairs = (0..STORIES.len()).cycle().zip(FAULTS.into_iter().cycle());
        pairs
            .take(SAMPLE)
            .map(|(story, fault)| (story, fault, random.usize(..most[story])))
            .collect()
    });
}

#[test]
#[ignore = "takes many minutes"]
fn every_fault_at_every_request_ends_as_the_clean_run() {
    prove(|most| {
        let requests =
            (0..STORIES.len()).flat_map(|story| (0..most[story]).map(move |at| (story, at)));
        requests.flat_map(|(story, at)| FAULTS.map(|fault| (story, fault, at))).collect()
    });
}

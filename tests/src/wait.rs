//! Waiting for a condition. The deadline only turns a hang into a failure; it asserts no speed.

use anyhow::{Result, bail};
use std::time::{Duration, Instant};

pub const WAIT_TIMEOUT: Duration = Duration::from_secs(180);
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(150);

/// The result of one poll of a condition: a `bool`, or an `Option` of the thing waited for.
pub trait Sighting {
    type Found;

    fn found(self) -> Option<Self::Found>;
}

impl Sighting for bool {
    type Found = ();

    fn found(self) -> Option<()> {
        self.then_some(())
    }
}

impl<T> Sighting for Option<T> {
    type Found = T;

    fn found(self) -> Option<T> {
        self
    }
}

/// Polls `look` until it finds something or [`WAIT_TIMEOUT`] passes. An error ends the wait at
/// once.
pub fn until<S: Sighting>(what: &str, mut look: impl FnMut() -> Result<S>) -> Result<S::Found> {
    let deadline = Instant::now() + WAIT_TIMEOUT;
    let mut pause = FIRST_PAUSE;
    loop {
        if let Some(found) = look()?.found() {
            return Ok(found);
        }
        if Instant::now() > deadline {
            bail!("gave up after {WAIT_TIMEOUT:?} of waiting until {what}");
        }
        std::thread::sleep(pause);
        pause = LONGEST_PAUSE.min(pause * 3 / 2);
    }
}

/// Waits as [`until`] does, and fails the test on a timeout.
#[track_caller]
pub fn eventually<S: Sighting>(what: &str, mut look: impl FnMut() -> S) -> S::Found {
    until(what, || Ok(look())).or_fail()
}

/// Fails the test, at the test's own line, with the error's whole chain of causes.
pub trait OrFail<T> {
    fn or_fail(self) -> T;
}

impl<T, E: Into<anyhow::Error>> OrFail<T> for Result<T, E> {
    #[track_caller]
    fn or_fail(self) -> T {
        match self {
            Ok(value) => value,
            Err(error) => panic!("{:#}", error.into()),
        }
    }
}

//! Interprets the words in a phase, a reason or a condition's type.

use crate::health::HealthState;

const FAILURE: &str = "abort aborted already backoff broken canceled cancelled crash crashed degraded denied err error errored \
    errors exceeded exception expired fail failed failing failure failures fatal forbidden invalid misconfigured \
    noncompliant red rejected stalled terminal timedout timeout unauthorized unhealthy unrecoverable";
const PAUSE: &str = "hibernated paused suspended";
const UNFINISHED: &str = "awaiting inactive init inprogress missing new notready offline orange outdated partial \
    partially pending progress queued stale stopped submitted terminated unavailable unknown unready unreachable wait \
    warning yellow";
const GOOD: &str = "accepted active admitted applied approved attached available bound complete completed compliant \
    configured connected created current deployed done enabled established exists finished green healthy installed \
    issued normal ok online operational passed programmed provisioned published ready reconciled registered resolved \
    running serving stable succeed succeeded success successful successfully synced synchronized true updated \
    uptodate valid";
const WORK: &str = "creating deleting deploying initializing installing issuing migrating pending progress progressing \
    provisioning reconciling restarting rolling scaling starting terminating updating upgrading waiting";
const ONE_SHOT: &str =
    "backup build execution experiment job migration restore run snapshot task test workflow";
const PAST: &str = "history last previous spec";

/// The words of `CamelCase`, `snake_case` or a sentence, in lower case.
pub struct StatusWords(Vec<String>);

impl StatusWords {
    pub fn of(text: &str) -> Self {
        let letters: Vec<char> = text.chars().collect();
        let mut spaced = String::new();
        for (index, letter) in letters.iter().enumerate() {
            let follows_lower =
                index.checked_sub(1).is_some_and(|before| letters[before].is_lowercase());
            let precedes_lower = letters.get(index + 1).is_some_and(|after| after.is_lowercase());
            if letter.is_uppercase() && (follows_lower || precedes_lower) {
                spaced.push(' ');
            }
            spaced.push(if letter.is_alphanumeric() { letter.to_ascii_lowercase() } else { ' ' });
        }
        Self(
            spaced
                .replace("up to date", "uptodate")
                .split_whitespace()
                .map(str::to_owned)
                .collect(),
        )
    }

    pub fn has(&self, list: &str) -> bool {
        self.0.iter().any(|word| is_in(list, word))
    }

    pub fn ends_with(&self, list: &str) -> bool {
        self.0.last().is_some_and(|word| is_in(list, word))
    }

    pub fn mean_failure(&self) -> bool {
        self.has(FAILURE) && !self.has("no without")
    }

    pub fn mean_progress(&self) -> bool {
        self.has(WORK)
    }

    pub fn mean_success(&self) -> bool {
        self.has(GOOD) && !self.has("not non")
    }

    /// The state that the words mean as a phase.
    pub fn state(&self) -> HealthState {
        let is_going_on = |word: &String| word.ends_with("ing") && !is_in(GOOD, word);
        if self.mean_failure() {
            HealthState::Failed
        } else if self.has("not non out") || self.has(UNFINISHED) || self.mean_progress() {
            HealthState::Progressing
        } else if self.has(PAUSE) {
            HealthState::Held
        } else if self.ends_with(GOOD) {
            HealthState::Ready
        } else if self.0.iter().any(is_going_on) {
            HealthState::Progressing
        } else if self.has(GOOD) {
            HealthState::Ready
        } else {
            HealthState::Unknown
        }
    }

    /// The state that a condition of this type means when it is true.
    pub fn condition_state(&self) -> HealthState {
        if self.mean_failure() {
            HealthState::Failed
        } else if self.0.first().is_some_and(|word| word == "no") {
            HealthState::Ready
        } else if self.ends_with(PAUSE) {
            HealthState::Held
        } else if self.has("not")
            || self.ends_with(WORK)
            || self.ends_with("missing unavailable unready")
        {
            HealthState::Progressing
        } else if self.ends_with(GOOD) {
            HealthState::Ready
        } else if self.mean_progress() {
            HealthState::Progressing
        } else {
            HealthState::Unknown
        }
    }
}

fn is_in(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|entry| entry == word)
}

/// Whether the kind's name suggests that it runs to completion, so that "running" means not
/// finished.
pub fn is_one_shot(kind: &str) -> bool {
    let words = StatusWords::of(kind);
    words.ends_with(ONE_SHOT) && !words.has("cron scheduled")
}

pub fn is_about_the_past(field: &str) -> bool {
    let words = StatusWords::of(field);
    // The last operation is the one that is under way, if any is.
    words.has(PAST) && !words.has("operation")
}

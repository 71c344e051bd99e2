//! Who may answer a worker's gates.

use slipway_contract::failure::{Code, Failure};
use std::sync::{Arc, Mutex, PoisonError};

#[derive(Clone, Default)]
pub enum Answerer {
    /// Any client that Temporal lets in.
    #[default]
    AnyClient,
    /// Only the person at this process's terminal. An embedded server lets in every user of the
    /// machine.
    Terminal(TerminalAnswer),
}

impl Answerer {
    /// Refuses an answer from anyone else. Only an update's validator may call this, since no
    /// history records what a validator has read.
    pub(crate) fn check(&self, approved: bool) -> Result<(), Failure> {
        match self {
            Self::Terminal(given) if given.get() != Some(approved) => Err(Code::NotAllowed
                .because(
                    "this gate is answered only on the terminal of the command that opened it",
                )),
            _ => Ok(()),
        }
    }
}

/// Whether the person at the terminal has approved, for as long as that answer is being sent.
#[derive(Clone, Default)]
pub struct TerminalAnswer(Arc<Mutex<Option<bool>>>);

impl TerminalAnswer {
    pub fn set(&self, approved: Option<bool>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = approved;
    }

    fn get(&self) -> Option<bool> {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

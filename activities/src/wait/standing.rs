//! Where one object stands in a wait.

use slipway_contract::failure::{Code, Failure};
use slipway_policy::diagnosis::Trouble;
use slipway_policy::identity::ObjectKey;
use std::fmt;

#[derive(Clone, Copy, PartialEq)]
pub enum Stance {
    /// Something that the verdict needs has not been read yet.
    Unseen,
    Waiting,
    Done,
    Failed(Code),
}

pub struct Standing {
    pub key: ObjectKey,
    pub stance: Stance,
    pub is_held: bool,
    pub word: String,
    pub reason: String,
    pub trouble: Option<Trouble>,
    pub news: Vec<String>,
    /// The kro instance that it is a child of.
    pub parent: Option<ObjectKey>,
}

impl Standing {
    pub fn new(key: &ObjectKey, stance: Stance, word: &str, reason: impl fmt::Display) -> Self {
        Self {
            key: key.clone(),
            stance,
            is_held: false,
            word: word.to_owned(),
            reason: reason.to_string(),
            trouble: None,
            news: Vec::new(),
            parent: None,
        }
    }

    pub fn unseen(key: &ObjectKey) -> Self {
        Self::new(key, Stance::Unseen, "UNKNOWN", "it has not been read yet")
    }

    pub fn failure(&self) -> Failure {
        let code = if let Stance::Failed(code) = self.stance { code } else { Code::NotReady };
        let parent = self
            .parent
            .as_ref()
            .map(|parent| format!(", a child of {parent},"))
            .unwrap_or_default();
        code.because(format!("{}{parent} failed: {}", self.key, self.word))
    }
}

impl fmt::Display for Standing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}: {}", self.key, self.word, self.reason)
    }
}

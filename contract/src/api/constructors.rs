//! Constructors that build each input from its required fields. The other fields get their
//! defaults, and are public.

use super::*;
use crate::extension::ExtendOptions;
use crate::input::{AdoptOptions, PruneOptions, RemovalOptions, WaitSubjects};

impl DeployInput {
    pub fn new(stack: Label, source: Source) -> Self {
        Self {
            target: Target::of(stack),
            manifests: source.into(),
            applying: Default::default(),
            wait_options: Default::default(),
            options: Default::default(),
        }
    }
}

impl ApplyInput {
    pub fn new(stack: Label, source: Source) -> Self {
        Self {
            target: Target::of(stack),
            manifests: source.into(),
            applying: Default::default(),
            wait_options: Default::default(),
            options: Default::default(),
            within: Default::default(),
        }
    }
}

impl TeardownInput {
    pub fn new(stack: Label) -> Self {
        Self { target: Target::of(stack), options: Default::default(), escapes: Default::default() }
    }
}

impl RollbackInput {
    pub fn new(stack: Label) -> Self {
        Self {
            target: Target::of(stack),
            applying: Default::default(),
            wait_options: Default::default(),
            options: Default::default(),
        }
    }
}

impl RetryInput {
    pub fn new(stack: Label) -> Self {
        Self { target: Target::of(stack), options: Default::default() }
    }
}

impl RestoreInput {
    pub fn new(stack: Label) -> Self {
        Self {
            target: Target::of(stack),
            wait_options: Default::default(),
            options: Default::default(),
        }
    }
}

impl AdoptInput {
    pub fn new(stack: Label, from: AdoptionSource) -> Self {
        Self {
            target: Target::of(stack),
            options: AdoptOptions { from, preview: false, expect: None },
        }
    }
}

impl StackInput {
    pub fn new(stack: Label) -> Self {
        Self { target: Target::of(stack) }
    }
}

impl StatusInput {
    pub fn new(stack: Label) -> Self {
        Self { target: Target::of(stack), options: Default::default(), page: Default::default() }
    }
}

impl ShowInput {
    pub fn new(stack: Label) -> Self {
        Self { target: Target::of(stack), options: Default::default(), page: Default::default() }
    }
}

impl DriftInput {
    pub fn new(stack: Label) -> Self {
        Self {
            target: Target::of(Some(stack)),
            options: Default::default(),
            page: Default::default(),
        }
    }
}

impl ProtectInput {
    pub fn new(stack: Label) -> Self {
        Self { target: Target::of(stack), options: Default::default() }
    }
}

impl ExtendInput {
    pub fn new(stack: Label, duration: Period) -> Self {
        Self { target: Target::of(stack), options: ExtendOptions { duration } }
    }
}

impl PruneInput {
    pub fn new(stack: Label, bundle: Digest) -> Self {
        Self {
            target: Target::of(stack),
            options: PruneOptions { bundle, let_kro_delete: Vec::new() },
            within: Default::default(),
        }
    }
}

impl RemovalInput {
    pub fn new(stack: Label, namespace: Label) -> Self {
        Self {
            target: Target::of(stack),
            options: RemovalOptions { namespace: Some(namespace), ..Default::default() },
            escapes: Default::default(),
            within: Default::default(),
        }
    }
}

impl WaitInput {
    pub fn for_stack(stack: Label) -> Self {
        Self { target: Target::of(Some(stack)), ..Self::for_objects(Vec::new()) }
    }

    pub fn for_objects(objects: Vec<Reference>) -> Self {
        Self {
            target: Target::of(None),
            subjects: WaitSubjects { objects, ..Default::default() },
            wait_options: Default::default(),
            within: Default::default(),
        }
    }
}

impl AnswerInput {
    pub fn for_stack(stack: &Label) -> Self {
        let options = AnswerOptions { stack: Some(stack.to_string()), ..Default::default() };
        Self { place: CallTarget::default(), options }
    }
}

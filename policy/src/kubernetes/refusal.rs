//! Classifies the API server's error responses.

use crate::kubernetes::object::JsonFields;
use serde_json::Value;
use std::fmt;
use std::time::Duration;

/// An error response from the API server, or from a proxy in front of it.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub code: u16,
    /// The `reason` of the `Status`. `None` if the response is not a `Status`.
    pub reason: Option<StatusReason>,
    pub message: String,
    /// How long the server asks us to wait before a retry.
    pub retry_after: Option<Duration>,
    /// Whether the response has the API server's `Audit-Id`, and so is not from a proxy.
    pub is_servers_own: bool,
    /// Whether the request was retried until the operation's timeout, so no further attempt is due.
    pub has_outlasted_timeout: bool,
    causes: Vec<Value>,
}

/// How long a request is retried. A longer fault is an outage, and is left to Temporal's attempts.
pub const RETRY_BUDGET: Duration = Duration::from_secs(30);

/// The `reason` of a `Status`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StatusReason {
    NotFound,
    AlreadyExists,
    Conflict,
    Other,
}

/// A request's verb, as far as it changes what the response means.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RequestVerb {
    Create,
    Delete,
    Other,
}

/// A field conflict: another manager owns the field, with another value.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FieldConflict {
    pub manager: String,
    pub field: String,
}

impl Refusal {
    /// Parses a `Status`, or whatever a proxy sent in its place.
    pub fn from_response(code: u16, body: &[u8]) -> Self {
        let status: Value = serde_json::from_slice(body).unwrap_or_default();
        let plain = || {
            format!("HTTP {code} {}", String::from_utf8_lossy(&body[..body.len().min(200)]).trim())
        };
        let reason = match status.text("/reason") {
            Some("NotFound") => StatusReason::NotFound,
            Some("AlreadyExists") => StatusReason::AlreadyExists,
            Some("Conflict") => StatusReason::Conflict,
            _ => StatusReason::Other,
        };
        let refusal = Self {
            code,
            reason: (status["kind"] == "Status").then_some(reason),
            message: status.text("/message").map_or_else(plain, str::to_owned),
            retry_after: None,
            is_servers_own: false,
            has_outlasted_timeout: false,
            causes: status.items("/details/causes").to_vec(),
        };
        // A webhook chooses its own code, and these two would read as "gone" or "already there".
        if matches!(code, 404 | 409) && refusal.is_denial() {
            Self { code: 403, ..refusal }
        } else {
            refusal
        }
    }

    /// Whether a 404 or a 409 says nothing about the object, although its code would. A proxy sends
    /// both, and quota admission answers a create with a `Conflict`. For a kind that it does not
    /// serve, the API server itself sends a bare 404, which only its `Audit-Id` header tells apart.
    pub fn is_misleading(&self, asked: RequestVerb, has_audit_id: bool) -> bool {
        match (self.code, self.reason) {
            (404, None) => asked == RequestVerb::Delete || !has_audit_id,
            (404, reason) => reason != Some(StatusReason::NotFound),
            (409, Some(StatusReason::Conflict)) => asked == RequestVerb::Create,
            (409, reason) => reason != Some(StatusReason::AlreadyExists),
            _ => false,
        }
    }

    /// Whether a list or a watch failed because its kind's watch cache cannot start, as under a
    /// dead conversion webhook. That 429 is a `Status`, while a server that sheds load sends plain
    /// text.
    pub fn is_cache_not_ready(&self) -> bool {
        self.code == 429 && self.reason.is_some()
    }

    fn message_contains(&self, words: &str) -> bool {
        self.message.contains(words)
    }

    /// Whether the same request may succeed in a moment.
    pub fn is_transient(&self) -> bool {
        match self.code {
            408 | 429 => true,
            // A new namespace gets its default account a moment after it is made.
            403 => {
                self.message_contains("serviceaccount \"default\" not found")
                    || self.message_contains("status unknown for quota")
            }
            500.. => !self.is_invalid() && !self.is_denial(),
            _ => false,
        }
    }

    /// Whether the object itself is at fault. An apply reports a schema error as a 500.
    pub fn is_invalid(&self) -> bool {
        let schema = [
            "failed to create typed patch object",
            "field not declared in schema",
            "duplicate entries for key",
            "convert CR to an invalid group/version",
            "convert CR from an invalid group/version",
            "resourceVersion should not be set",
        ];
        (matches!(self.code, 400 | 413 | 415 | 422) && !self.is_denial())
            || schema.iter().any(|words| self.message_contains(words))
            || self.message_contains("request is too large")
    }

    /// Whether the error is about a field that the kind does not have, or that has another type.
    pub fn is_about_schema(&self) -> bool {
        self.message_contains("failed to create typed patch object")
            || self.message_contains("strict decoding error")
    }

    /// Whether the manifest fits its version, and the object does not fit another. An apply reads
    /// the object at the version of each `managedFields` entry, and prunes nothing first.
    pub fn is_about_other_version(&self) -> bool {
        self.message_contains("field not declared in schema") && !self.is_about_schema()
    }

    /// Whether the server refused a create-only apply. Some aggregated servers take no
    /// resourceVersion on a create.
    pub fn rejects_create_only(&self) -> bool {
        self.is_about_resource_version()
    }

    /// Whether the request has a resourceVersion that it must not have, or lacks one that it must.
    pub fn is_about_resource_version(&self) -> bool {
        self.is_invalid() && self.message.to_lowercase().contains("resourceversion")
    }

    pub fn is_conversion_down(&self) -> bool {
        self.message_contains("conversion webhook for")
    }

    pub fn is_webhook_denial(&self) -> bool {
        self.message_contains("admission webhook") && self.message_contains("denied the request")
    }

    /// Whether a webhook or a ValidatingAdmissionPolicy refused the request, or could not be asked.
    pub fn is_by_admission(&self) -> bool {
        self.is_webhook_down()
            || self.is_webhook_denial()
            || self.message_contains("ValidatingAdmissionPolicy")
    }

    pub fn forbids_field(&self, field: &str) -> bool {
        self.causes.iter().any(|it| it["field"] == field && it["reason"] == "FieldValueForbidden")
    }

    /// Whether the message has this name as a word of its own.
    pub fn mentions_word(&self, name: &str) -> bool {
        let words = self.message.split(|c: char| !c.is_alphanumeric() && c != '-' && c != '.');
        words.into_iter().any(|word| word.trim_end_matches('.') == name)
    }

    /// Whether to stop retrying the request. A refusal that the API server itself keeps sending is
    /// no outage, so all of Temporal's attempts together get no more than the timeout.
    pub fn should_stop_retrying(&mut self, failing_for: Duration, timeout: Duration) -> bool {
        const SHORTEST: Duration = Duration::from_secs(10);
        const ALL_ATTEMPTS: Duration = Duration::from_secs(200);
        let is_overload = matches!(self.code, 408 | 429 | 504);
        if !self.is_servers_own || is_overload || timeout >= ALL_ATTEMPTS {
            return failing_for > RETRY_BUDGET;
        }
        self.has_outlasted_timeout = failing_for > timeout.max(SHORTEST);
        self.has_outlasted_timeout
    }

    pub fn is_denial(&self) -> bool {
        matches!(self.code, 401 | 403)
            || self.message_contains("denied the request")
            || self.message_contains("denied request")
    }

    /// The right that RBAC found missing, such as `get secrets`.
    pub fn missing_permission(&self) -> Option<String> {
        let (verb, rest) = self.message.split_once(" cannot ")?.1.split_once(" resource \"")?;
        Some(format!("{verb} {}", rest.split_once('"')?.0)).filter(|_| self.code == 403)
    }

    /// Whether RBAC denied a delete. That holds for every object of the kind in the namespace.
    pub fn forbids_deletes(&self) -> bool {
        self.code == 403 && self.message_contains("cannot delete")
    }

    pub fn is_webhook_down(&self) -> bool {
        self.message_contains("failed calling webhook") || self.is_conversion_down()
    }

    /// Whether a UID or resourceVersion that we sent no longer holds.
    pub fn is_stale(&self) -> bool {
        self.code == 409 && self.field_conflicts().is_empty()
    }

    /// Whether the request tried to change an immutable field.
    pub fn is_immutable(&self) -> bool {
        const WORDS: [&str; 6] = [
            "immutable",
            "may not change once set",
            "may not be changed in an update",
            "updates to statefulset spec for fields other than",
            "pod updates may not change fields other than",
            "cannot change roleRef",
        ];
        let forbids = |text: &str| {
            WORDS.iter().any(|words| text.contains(words)) || text.contains("Forbidden: updates to")
        };
        self.code == 422
            && !self.is_denial()
            && self.causes.iter().any(|cause| forbids(cause.text_or_empty("/message")))
    }

    pub fn fields(&self) -> Vec<&str> {
        self.causes.iter().filter_map(|cause| cause.text("/field")).collect()
    }

    pub fn field_conflicts(&self) -> Vec<FieldConflict> {
        let conflicts =
            self.causes.iter().filter(|cause| cause["reason"] == "FieldManagerConflict");
        conflicts
            .map(|cause| FieldConflict {
                // The manager is named only in prose: `conflict with "kubectl-edit" using v1`.
                manager: cause
                    .text_or_empty("/message")
                    .split('"')
                    .nth(1)
                    .unwrap_or_default()
                    .to_owned(),
                field: cause.text_or_empty("/field").to_owned(),
            })
            .collect()
    }

    pub fn exceeds_quota(&self) -> bool {
        self.message_contains("exceeded quota")
    }

    /// Whether a ResourceQuota or a LimitRange forbids the object.
    pub fn is_about_limits(&self) -> bool {
        self.code == 403 && (self.message_contains("quota") || self.message_contains("usage per"))
    }

    /// Whether a Service's node port or address is taken.
    pub fn is_already_allocated(&self) -> bool {
        self.message_contains("already allocated")
    }

    pub fn lacks_namespace(&self) -> bool {
        self.code == 404 && self.message_contains("namespaces \"")
    }

    /// Whether a webhook denied the request because it found no object of this name.
    pub fn is_webhook_missing(&self, name: &str) -> bool {
        self.message_contains("denied the request")
            && self.message_contains(&format!("\"{name}\" not found"))
    }

    /// Whether a call to a webhook behind this Service failed.
    pub fn is_webhook_down_at(&self, namespace: &str, service: &str) -> bool {
        self.is_webhook_down() && self.message_contains(&format!("//{service}.{namespace}.svc"))
    }

    /// Whether this is a denial by admission. RBAC's denials say what the caller "cannot" do.
    pub fn is_admission_denial(&self) -> bool {
        self.is_denial() && !self.message_contains("cannot ")
    }

    /// Whether RBAC denied the request.
    pub fn is_rbac_denial(&self) -> bool {
        self.code == 403 && self.message_contains("\" cannot")
    }

    /// Whether RBAC denied the request to a user or an account whose name ends in `subject`.
    pub fn is_rbac_denial_of(&self, subject: &str) -> bool {
        self.is_rbac_denial() && self.message_contains(&format!("{subject}\" cannot"))
    }

    pub fn forbids_patch(&self) -> bool {
        self.message_contains("cannot patch")
    }

    /// Whether the message contains this name of an object or a webhook.
    pub fn mentions(&self, name: &str) -> bool {
        self.message_contains(name)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

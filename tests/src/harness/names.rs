//! The names that keep one test's objects apart from another's.

use crate::tools::admission_policies_are_beta;

/// The only image that a cluster with a real kubelet is expected to have.
pub const IMAGE: &str = "127.0.0.1:5000/busybox:1";

#[derive(Clone)]
pub struct Names {
    /// The value of `$STACK`. The other two names begin with it.
    pub stack: String,
    /// The value of `$NS`.
    pub namespace: String,
    /// The value of `$GROUP`, the API group for CRDs and RGDs.
    pub group: String,
}

impl Names {
    pub(super) fn unique(stem: &str) -> Self {
        let suffix: String = (0..5).map(|_| fastrand::digit(36)).collect();
        let stack = format!("{stem}-{suffix}");
        Self { namespace: format!("{stack}-ns"), group: format!("{stack}.test"), stack }
    }

    /// Replaces `$STACK`, `$NS`, `$GROUP`, `$IMAGE` and `$POLICY_API`, which is the `apiVersion` of
    /// a ValidatingAdmissionPolicy.
    pub fn expand(&self, text: &str) -> String {
        text.replace("$STACK", &self.stack)
            .replace("$NS", &self.namespace)
            .replace("$GROUP", &self.group)
            .replace("$IMAGE", IMAGE)
            .replace("$POLICY_API", admission_policy_api())
    }

    /// Strips the indentation that a text has to suit the code around it, and then calls
    /// [`expand`](Self::expand).
    pub fn expand_block(&self, text: &str) -> String {
        let lines = || text.strip_prefix('\n').unwrap_or(text).split_inclusive('\n');
        let indent = |line: &str| line.len() - line.trim_start_matches(' ').len();
        let margin = lines().filter(|line| !line.trim().is_empty()).map(indent).min().unwrap_or(0);
        self.expand(&lines().map(|line| &line[margin.min(indent(line))..]).collect::<String>())
    }
}

fn admission_policy_api() -> &'static str {
    if admission_policies_are_beta() {
        "admissionregistration.k8s.io/v1beta1"
    } else {
        "admissionregistration.k8s.io/v1"
    }
}

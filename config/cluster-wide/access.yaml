# A worker that may deploy anything, anywhere in this cluster. That is a cluster administrator's
# power, and whoever can start a workflow on its task queue has it too.
apiVersion: v1
kind: Namespace
metadata:
  name: slipway
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: slipway, namespace: slipway}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: slipway}
rules:
  # The writes may be narrowed to the kinds that your stacks hold. The reads may not: a namespace
  # is deleted only if every kind in it can be listed.
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: [get, list, watch]
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: [create, update, patch, delete]
  # For stacks that bring roles of their own, as operators do.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, clusterroles]
    verbs: [bind, escalate]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: slipway}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: slipway}
subjects:
  - {kind: ServiceAccount, name: slipway, namespace: slipway}

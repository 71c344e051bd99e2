# A worker that may deploy only into the namespace that it is installed in, with the rights of
# that namespace's administrator. Name the namespace with -n.
apiVersion: v1
kind: ServiceAccount
metadata: {name: slipway}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: slipway}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: admin}
subjects:
  - {kind: ServiceAccount, name: slipway}

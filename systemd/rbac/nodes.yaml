# For priorities and backfill on the nodes that there are, `scan`, the nodes in `top`, and noticing a deleted node
# at once. Put your namespace in the last line.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: jobtracker-nodes}
rules:
  # `patch` is only for `scan --label-nodes`.
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, patch]}
  # To see the GPUs that other namespaces use. Without it, only your own count as busy.
  - {apiGroups: [""], resources: [pods], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: jobtracker-nodes}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: jobtracker-nodes}
subjects:
  - {kind: ServiceAccount, name: jobtracker, namespace: lab}

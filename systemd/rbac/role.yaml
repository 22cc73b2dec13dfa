# All that jobtracker needs for ordinary jobs. Apply it in the lab's namespace:
#   kubectl apply -n lab -f role.yaml
apiVersion: v1
kind: ServiceAccount
metadata: {name: jobtracker}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: jobtracker}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, delete, get, list, patch, watch]}
  # A pod is stopped by patching its deadline, which keeps its log.
  - {apiGroups: [""], resources: [pods], verbs: [delete, list, patch, watch]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  # Quota and mount problems show nowhere else. `create` is for saying why the tracker stopped a job.
  - {apiGroups: [""], resources: [events], verbs: [create, list]}
  # So that jobs wait for a quota in the queue's order.
  - {apiGroups: [""], resources: [resourcequotas], verbs: [list]}
  # Each of the rest can be left out where its feature is not used.
  # Code in, files out, signals, `exec`, `shell`, and seeing an unfinished line before a job is called stalled.
  # This and the next let the tracker into every pod of the namespace.
  - {apiGroups: [""], resources: [pods/exec], verbs: [create, get]}
  # `port`:
  - {apiGroups: [""], resources: [pods/portforward], verbs: [create, get]}
  # Volumes made for each job:
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [create, delete, get, patch]}
  # Jobs on several nodes:
  - {apiGroups: [""], resources: [services], verbs: [create, delete, get, patch]}
  # The ssh keys of MPI jobs, and the environment of jobs from sbatch. No Secret is ever read.
  - {apiGroups: [""], resources: [secrets], verbs: [create, delete]}
  # Manifests that bring a ConfigMap:
  - {apiGroups: [""], resources: [configmaps], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: jobtracker}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: jobtracker}
subjects:
  - {kind: ServiceAccount, name: jobtracker}

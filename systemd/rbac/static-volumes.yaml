# Only for `persistent_volume` volumes. Whoever may create a PersistentVolume can mount any path of a node,
# so grant this with care. Put your namespace in the last line.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: jobtracker-static-volumes}
rules:
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [create, delete, get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: jobtracker-static-volumes}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: jobtracker-static-volumes}
subjects:
  - {kind: ServiceAccount, name: jobtracker, namespace: lab}

# For a kubeconfig of the user "addonmgr", in place of admin.conf. An administrator applies this
# once: the daemon cannot grant itself its first rights.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: addonmgr
  namespace: kube-system
rules:
  # The stored revisions, the inventory, the history, and the copy of an object that is being recreated.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, update, delete]
  # The election, and each node's signs of life.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: addonmgr
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: addonmgr}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: addonmgr}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: addonmgr
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create, list]
  # The reports for `kubectl get addons`. Their CRD and their ClusterRole need the rights further down.
  - apiGroups: [addonmgr.internal]
    resources: [addons]
    verbs: [get, list, watch, create, update, delete]
  # For `sync --wait`, to tell whether this node's kubelet has reported since a reboot.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get]
  # To see why a workload is not ready, which of its pods are new, and whether running pods
  # still use what is to be pruned.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  # For a rollback, to free a StatefulSet from the pod that the upgrade has left stuck.
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  - apiGroups: [apps]
    resources: [replicasets]
    verbs: [get, list]
  # To tell whether a claim only waits for its first pod.
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [get]
  # To tell whether a policy that refuses a dry run changes with the upgrade.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicybindings]
    verbs: [get]

  # The rest are the kinds in your directory: add your custom resources, and cut what you lack.
  - apiGroups: [""]
    resources: [configmaps, limitranges, namespaces, resourcequotas, secrets, serviceaccounts, services]
    verbs: &manage [get, list, watch, create, update, patch, delete]
  - apiGroups: [apps]
    resources: [daemonsets, deployments, statefulsets]
    verbs: *manage
  - apiGroups: [batch]
    resources: [cronjobs, jobs]
    verbs: *manage
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: *manage
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: *manage
  - apiGroups: [networking.k8s.io]
    resources: [ingressclasses, ingresses, networkpolicies]
    verbs: *manage
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers, storageclasses]
    verbs: *manage
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: *manage
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: *manage
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: *manage
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    verbs: *manage
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: *manage
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterrolebindings, clusterroles, rolebindings, roles]
    verbs: *manage
  # Addons grant rights that this user lacks. Whoever may do that can become cluster-admin.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles, roles]
    verbs: [bind, escalate]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: addonmgr
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: addonmgr}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: addonmgr}

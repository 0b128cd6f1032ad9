apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - {level: Metadata, users: [kubernetes-admin, addonmgr], verbs: [watch], omitStages: [ResponseComplete]}
  - {level: Metadata, users: [kubernetes-admin, addonmgr], omitStages: [ResponseStarted]}

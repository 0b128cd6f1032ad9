mode: Reconcile
substitute: true
vars:
  CLUSTER: local
  TOLERATIONS: []

profiles:
  dev:
    vars: {CLUSTER: dev}
  staging:
    vars: {CLUSTER: staging}
    onFailure: rollback
  prod:
    onFailure: rollback
    vars:
      CLUSTER: prod
      TOLERATIONS:
        - {key: dedicated, value: platform, effect: NoSchedule}

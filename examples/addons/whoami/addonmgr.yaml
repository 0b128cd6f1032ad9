namespace: whoami
dependsOn: [priorities]
helm:
  chart: chart
  values:
    name: ${CLUSTER}
    tag: v1.10.4
    tolerations: ${TOLERATIONS}

profiles:
  # A new version goes to dev, then to staging, and last into the values above.
  dev:
    helm: {values: {tag: v1.11.0}}
  prod:
    helm: {values: {replicas: 2}}

level: "1"
image: registry.example/agent:1
components: [controller, webhook, exporter, collector]
resources:
  requests: {cpu: 10m, memory: 32Mi}

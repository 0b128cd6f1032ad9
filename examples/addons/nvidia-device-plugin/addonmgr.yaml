# Only prod has GPUs.
enabled: false
profiles:
  prod: {enabled: true}

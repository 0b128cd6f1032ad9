name: whoami
repository: docker.io/traefik/whoami
tag: latest
replicas: 1
tolerations: []

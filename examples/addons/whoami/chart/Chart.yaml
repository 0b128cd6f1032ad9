apiVersion: v2
name: whoami
description: A small web server that says which cluster has answered.
version: 1.0.0

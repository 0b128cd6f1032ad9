apiVersion: v2
name: agent
version: 1.0.0
description: The usual parts of a cluster addon, for the benchmark

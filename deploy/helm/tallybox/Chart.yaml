apiVersion: v2
name: tallybox
description: Runs a chat model's Python on the original rows of a query, each job in a pod of its own
type: application
version: 0.1.0
appVersion: 0.1.0
# From here on a volume in memory has its size, and a pod can sleep before it stops.
kubeVersion: ">=1.30.0-0"

{{- $name := include "tallybox.name" . -}}
{{- $namespace := include "tallybox.sandboxNamespace" . -}}
{{- if .Values.sandbox.createNamespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ quote $namespace }}
  labels:
    pod-security.kubernetes.io/enforce: restricted
{{- end }}
{{- if .Values.sandbox.networkPolicy }}
---
# With no rules, nothing passes. A sandbox's stream comes through its kubelet, which no policy concerns.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
  namespace: {{ quote $namespace }}
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: tallybox
      app.kubernetes.io/component: sandbox
  policyTypes: [Ingress, Egress]
{{- end }}
{{- with .Values.sandbox.quota }}
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: {{ $name }}
  namespace: {{ quote $namespace }}
spec:
  hard: {{ toJson . }}
{{- end }}

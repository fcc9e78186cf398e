{{- if not .Values.keys.existingSecret }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (include "tallybox.keys" .)).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "tallybox.keys" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "tallybox.labels" . | nindent 4 }}
  annotations:
    # The database outlives the release, and its stored secrets and receipts need these keys.
    helm.sh/resource-policy: keep
data:
  api-key: {{ get $kept "api-key" | default (randAlphaNum 48 | b64enc) }}
  secret-key: {{ get $kept "secret-key" | default (randBytes 32 | sha256sum | b64enc) }}
  signing-key.pem: {{ get $kept "signing-key.pem" | default (genPrivateKey "ed25519" | b64enc) }}
{{- end }}
{{- if not .Values.database.existingSecret }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "tallybox.name" . }}-database
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "tallybox.labels" . | nindent 4 }}
data:
  {{ .Values.database.key | quote }}: {{ required "Replicas need PostgreSQL: set database.url or database.existingSecret." .Values.database.url | b64enc }}
{{- end }}

{{- define "tallybox.name" -}}
{{- ternary .Release.Name (printf "%s-tallybox" .Release.Name) (contains "tallybox" .Release.Name) | trunc 52 | trimSuffix "-" -}}
{{- end -}}

{{- define "tallybox.selector" -}}
app.kubernetes.io/name: tallybox
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: service
{{- end -}}

{{- define "tallybox.labels" -}}
{{ include "tallybox.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* The metadata of an object in the release's namespace. */}}
{{- define "tallybox.metadata" -}}
name: {{ include "tallybox.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "tallybox.labels" . | nindent 2 }}
{{- end -}}

{{- define "tallybox.sandboxNamespace" -}}
{{- $namespace := .Values.sandbox.namespace | default (printf "%s-sandboxes" (include "tallybox.name" .)) -}}
{{- if eq $namespace .Release.Namespace -}}
{{- fail "sandbox.namespace must not be the release's own: whoever can create pods there can read its secrets" -}}
{{- end -}}
{{- $namespace -}}
{{- end -}}

{{- define "tallybox.keys" -}}
{{- .Values.keys.existingSecret | default (printf "%s-keys" (include "tallybox.name" .)) -}}
{{- end -}}

{{/* The settings that follow from the values, as YAML. An empty one counts as unset. */}}
{{- define "tallybox.settings" -}}
{{- $sandbox := .Values.sandbox -}}
TALLYBOX_LISTEN: 0.0.0.0:8080
TALLYBOX_DATA_DIR: /data
TMPDIR: /data
TALLYBOX_SIGNING_KEY: /keys/signing-key.pem
TALLYBOX_ADVERTISE_URL: http://$(POD_IP):8080
TALLYBOX_SHUTDOWN_TIMEOUT: {{ .Values.shutdownSeconds | int }}s
TALLYBOX_BACKEND: kubernetes
PYTHON_SANDBOX_IMAGE: {{ $sandbox.baseImage | quote }}
TALLYBOX_SCIENCE_IMAGE: {{ $sandbox.scienceImage | quote }}
TALLYBOX_IMAGE_PULL: {{ ternary "missing" "never" $sandbox.pull }}
TALLYBOX_KUBERNETES_NAMESPACE: {{ include "tallybox.sandboxNamespace" . | quote }}
# A rolling update adds one, which needs a share of the quota too.
TALLYBOX_KUBERNETES_REPLICAS: {{ add1 .Values.replicas | quote }}
TALLYBOX_KUBERNETES_RUNTIME_CLASS: {{ $sandbox.runtimeClass | quote }}
TALLYBOX_KUBERNETES_PRIORITY_CLASS: {{ $sandbox.priorityClass | quote }}
TALLYBOX_KUBERNETES_POD_LABELS: {{ toJson $sandbox.podLabels | quote }}
TALLYBOX_KUBERNETES_POD_ANNOTATIONS: {{ toJson $sandbox.podAnnotations | quote }}
TALLYBOX_KUBERNETES_NODE_SELECTOR: {{ toJson $sandbox.nodeSelector | quote }}
TALLYBOX_KUBERNETES_TOLERATIONS: {{ toJson $sandbox.tolerations | quote }}
TALLYBOX_KUBERNETES_PULL_SECRETS: {{ join "," $sandbox.pullSecrets | quote }}
{{- end -}}

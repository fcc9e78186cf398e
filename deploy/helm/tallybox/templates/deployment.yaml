{{- $name := include "tallybox.name" . -}}
{{- /* The Service stops sending requests to a pod a moment after it is told to stop. */ -}}
{{- $pauseBeforeStop := 5 -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "tallybox.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      {{- include "tallybox.selector" . | nindent 6 }}
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  template:
    metadata:
      labels:
        {{- include "tallybox.labels" . | nindent 8 }}
      annotations:
        # A new URL, or a new quota, replaces the pods: they read both as they start.
        checksum/start-up: {{ list .Values.database.url .Values.sandbox.quota | toJson | sha256sum | trunc 6 | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      # A Service named `tallybox` would add variables that look like settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.shutdownSeconds $pauseBeforeStop 55 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "tallybox.selector" . | nindent 14 }}
      containers:
        - name: tallybox
          image: "{{ required "Set image.repository to where you have pushed the service's image." .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion | toJson | trimAll "\"" }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          ports:
            - name: http
              containerPort: 8080
          env:
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            - name: DATABASE_URL
              valueFrom:
                secretKeyRef:
                  name: {{ .Values.database.existingSecret | default (printf "%s-database" $name) | quote }}
                  key: {{ .Values.database.key | quote }}
            {{- range $variable, $key := dict "TALLYBOX_API_KEY" "api-key" "TALLYBOX_SECRET_KEY" "secret-key" }}
            - name: {{ $variable }}
              valueFrom:
                secretKeyRef:
                  name: {{ include "tallybox.keys" $ | quote }}
                  key: {{ $key }}
            {{- end }}
            {{- range $variable, $value := mergeOverwrite (include "tallybox.settings" . | fromYaml) .Values.settings }}
            - name: {{ $variable }}
              {{- /* As JSON, since Helm would print a large number with an exponent. */}}
              value: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          envFrom: {{ toJson .Values.extraEnvFrom }}
          # An upgrade of the database may take minutes before the service listens.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 900
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 3
            timeoutSeconds: 5
          lifecycle:
            preStop:
              sleep:
                seconds: {{ $pauseBeforeStop }}
          resources: {{ toJson .Values.resources }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: data
              mountPath: /data
            - name: keys
              mountPath: /keys
              readOnly: true
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: data
          emptyDir:
            sizeLimit: {{ .Values.spoolSize }}
        - name: keys
          secret:
            secretName: {{ include "tallybox.keys" . | quote }}
            defaultMode: 0440
            items:
              - key: signing-key.pem
                path: signing-key.pem
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}

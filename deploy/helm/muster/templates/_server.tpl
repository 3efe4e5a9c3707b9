{{/* The server's pod, whether it is one of several or alone. */}}
{{- define "muster.server" -}}
{{- $replicated := .Values.database.secret -}}
{{- $scheme := ternary "HTTP" "HTTPS" (empty .Values.tlsSecret) -}}
metadata:
  labels: {{- include "muster.serverLabels" . | nindent 4 }}
  annotations: {{ merge (dict "muster.dev/settings" (include "muster.clusterFile" . | print (toJson .Values.queues) | sha256sum)) .Values.podAnnotations | toJson }}
spec:
  serviceAccountName: {{ include "muster.name" . }}
  priorityClassName: {{ .Values.priorityClassName | quote }}
  {{- include "muster.podSettings" . | nindent 2 }}
  {{- if $replicated }}
  # Only preferred, so that a cluster with fewer nodes than replicas still runs them all.
  topologySpreadConstraints:
    {{- range .Values.spreadOver }}
    - topologyKey: {{ . }}
      maxSkew: 1
      whenUnsatisfiable: ScheduleAnyway
      matchLabelKeys: [pod-template-hash]
      labelSelector:
        matchLabels: {{- include "muster.serverLabels" $ | nindent 10 }}
    {{- end }}
  {{- end }}
  containers:
    - name: server
      {{- include "muster.containerSettings" . | nindent 6 }}
      args:
        - server
        - {{ printf "--listen=%s" .Values.listen | quote }}
        - --port=8700
        - --token-file=/etc/muster/token/token
        - --cluster=/etc/muster/settings/cluster.yaml
        {{- if .Values.queues }}
        - --queues=/etc/muster/settings/queues.yaml
        {{- end }}
        {{- if $replicated }}
        - --advertise=$(POD_IP)
        {{- end }}
        {{- if .Values.tlsSecret }}
        - --tls-cert=/etc/muster/tls/tls.crt
        - --tls-key=/etc/muster/tls/tls.key
        {{- end }}
      env: {{- include "muster.variables" . | trim | nindent 8 }}
      envFrom:
        {{- range .Values.envSecrets }}
        - secretRef: {name: {{ quote . }}}
        {{- end }}
      ports: [{name: api, containerPort: 8700}, {name: links, containerPort: 8701}]
      resources: {{ toJson .Values.resources }}
      startupProbe:
        httpGet: {path: /healthz, port: api, scheme: {{ $scheme }}}
        periodSeconds: 1
        timeoutSeconds: 10
        failureThreshold: 600
      readinessProbe:
        httpGet: {path: /readyz, port: api, scheme: {{ $scheme }}}
        periodSeconds: 3
        timeoutSeconds: 10
      livenessProbe:
        httpGet: {path: /healthz, port: api, scheme: {{ $scheme }}}
        periodSeconds: 30
        timeoutSeconds: 30
        failureThreshold: 6
      {{- if $replicated }}
      # It goes on answering until every node has heard that it has left the Service.
      lifecycle: {preStop: {exec: {command: [python, -c, "import time; time.sleep(5)"]}}}
      {{- end }}
      volumeMounts:
        - {name: state, mountPath: /var/lib/muster}
        - {name: tmp, mountPath: /tmp}
        - {name: settings, mountPath: /etc/muster/settings, readOnly: true}
        {{- range $name, $_ := include "muster.mountedSecrets" . | fromJson }}
        - {name: {{ $name }}, mountPath: /etc/muster/{{ $name }}, readOnly: true}
        {{- end }}
        {{- if .Values.archive.claim }}
        - {name: archive, mountPath: /mnt/archive}
        {{- end }}
  volumes:
    - {name: tmp, emptyDir: {}}
    - {name: settings, configMap: {name: {{ include "muster.name" . }}}}
    {{- range $name, $secret := include "muster.mountedSecrets" . | fromJson }}
    - {name: {{ $name }}, secret: {secretName: {{ quote $secret }}}}
    {{- end }}
    {{- with .Values.archive.claim }}
    - {name: archive, persistentVolumeClaim: {claimName: {{ quote . }}}}
    {{- end }}
    {{- if $replicated }}
    - {name: state, emptyDir: {}}
    {{- else if .Values.storage.existingClaim }}
    - {name: state, persistentVolumeClaim: {claimName: {{ quote .Values.storage.existingClaim }}}}
    {{- end }}
{{- end -}}

{{/* By their folders in /etc/muster. */}}
{{- define "muster.mountedSecrets" -}}
{{- $secrets := dict "token" (include "muster.tokenSecret" .) -}}
{{- with .Values.tlsSecret }}{{ $_ := set $secrets "tls" . }}{{ end -}}
{{- with .Values.kubeconfigSecret }}{{ $_ := set $secrets "kubeconfigs" . }}{{ end -}}
{{- toJson $secrets -}}
{{- end -}}

{{- define "muster.variables" -}}
{{- $oidc := .Values.oidc -}}
{{- if and .Values.archive.url .Values.archive.claim -}}
{{- fail "give `archive.url` or `archive.claim`, not both" -}}
{{- end -}}
{{- if and (values $oidc | compact) (not (and $oidc.issuer $oidc.clientId .Values.publicUrl)) -}}
{{- fail "sign-in needs all of `oidc.issuer`, `oidc.clientId` and `publicUrl`" -}}
{{- end -}}
{{- if hasKey .Values.env "MUSTER_DATABASE" -}}
{{- fail "put the database's URL in a Secret, and name that in `database.secret`" -}}
{{- end -}}
{{- $settings := dict
  "MUSTER_HOME" "/var/lib/muster/home"
  "MUSTER_LOG_FORMAT" "json"
  "MUSTER_ARCHIVE" (ternary .Values.archive.url "/mnt/archive/muster" (empty .Values.archive.claim))
  "MUSTER_PUBLIC_URL" .Values.publicUrl
  "MUSTER_LINKS_URL" .Values.linksUrl
  "MUSTER_LINKS_PORT" "8701"
  "MUSTER_OIDC_ISSUER" $oidc.issuer
  "MUSTER_OIDC_CLIENT_ID" $oidc.clientId
  "MUSTER_OIDC_SCOPES" $oidc.scopes
  "MUSTER_OIDC_USER_CLAIM" $oidc.userClaim
  "MUSTER_OIDC_GROUPS_CLAIM" $oidc.groupsClaim
  "MUSTER_OIDC_DOMAIN" $oidc.domain
-}}
{{- range $name, $value := .Values.env }}{{ $_ := set $settings $name (toString $value) }}{{ end -}}
{{- range $name, $value := $settings }}
{{- if $value }}
- {name: {{ quote $name }}, value: {{ quote $value }}}
{{- end }}
{{- end }}
{{- with $oidc.secret }}
- {name: MUSTER_OIDC_CLIENT_SECRET, valueFrom: {secretKeyRef: {name: {{ quote . }}, key: client-secret}}}
{{- end }}
{{- with .Values.database.secret }}
- {name: MUSTER_DATABASE, valueFrom: {secretKeyRef: {name: {{ quote . }}, key: {{ quote $.Values.database.key }}}}}
- {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
{{- end }}
{{- end -}}

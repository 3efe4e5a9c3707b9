{{- if not .Values.accessOnly -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "muster.name" . }}
  labels: {{- include "muster.labels" . | nindent 4 }}
data:
  cluster.yaml: {{ include "muster.clusterFile" . | quote }}
  {{- with .Values.queues }}
  queues.yaml: {{ merge (deepCopy .) (dict "queues" list) | toYaml | quote }}
  {{- end }}
{{- if not .Values.tokenSecret }}
{{- $earlier := lookup "v1" "Secret" .Release.Namespace (include "muster.name" .) }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "muster.name" . }}
  labels: {{- include "muster.labels" . | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep}
data:
  token: {{ dig "data" "token" (randAlphaNum 48 | b64enc) $earlier }}
{{- end }}
{{- end }}

{{- define "muster.name" -}}
{{- ternary .Release.Name (printf "%s-muster" .Release.Name) (contains "muster" .Release.Name) | trunc 50 | trimSuffix "-" -}}
{{- end -}}

{{/* For what lives outside the release's namespace, where two releases could meet. */}}
{{- define "muster.wideName" -}}
{{ include "muster.name" . }}:{{ .Release.Namespace }}
{{- end -}}

{{- define "muster.labels" -}}
app.kubernetes.io/name: muster
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end -}}

{{- define "muster.serverLabels" -}}
{{ include "muster.labels" . }}
app.kubernetes.io/component: server
{{- end -}}

{{- define "muster.tokenSecret" -}}
{{ .Values.tokenSecret | default (include "muster.name" .) }}
{{- end -}}

{{- define "muster.jobNamespaces" -}}
{{- $all := prepend .Values.namespaces .Values.cluster.namespace | uniq -}}
{{- if has .Release.Namespace $all -}}
{{- fail "jobs may not share the server's namespace, where they could read its token; install Muster in another" -}}
{{- end -}}
{{- /* One that is taken out keeps its Role while it has pods of Muster's, to let them go. */ -}}
{{- range (lookup "rbac.authorization.k8s.io/v1" "Role" "" "").items -}}
{{- if and (eq .metadata.name (include "muster.wideName" $)) (not (has .metadata.namespace $all)) -}}
{{- range (lookup "v1" "Pod" .metadata.namespace "").items -}}
{{- if hasKey (.metadata.labels | default dict) "muster.dev/installation" -}}
{{- $all = append $all .metadata.namespace -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- toJson (uniq $all) -}}
{{- end -}}

{{/* Of a kind that Muster admits or serves. */}}
{{- define "muster.apiGroup" -}}
{{- $groups := dict
  "Pod" "" "Job" "batch" "JobSet" "jobset.x-k8s.io" "TrainJob" "trainer.kubeflow.org"
  "RayJob" "ray.io" "RayCluster" "ray.io" "SparkApplication" "sparkoperator.k8s.io"
  "MusterJob" "muster.dev" "MusterQueue" "muster.dev"
  "VolcanoJob" "batch.volcano.sh" "VolcanoQueue" "scheduling.volcano.sh" -}}
{{- dig . "kubeflow.org" $groups -}}
{{- end -}}

{{/* The server's image can move data too, so jobs with inputs and outputs need no more set-up. */}}
{{- define "muster.clusterFile" -}}
{{- merge (deepCopy .Values.cluster) (dict "staging" (dict "image" .Values.image)) | toYaml -}}
{{- end -}}

{{- define "muster.podSettings" -}}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
{{- end -}}

{{- define "muster.containerSettings" -}}
image: {{ required "set `image` to the one that you built from deploy/Containerfile" .Values.image | quote }}
command: [muster]
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end -}}

{{- define "muster.purgeHook" -}}
helm.sh/hook: post-delete
helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end -}}

{{- /* `muster doctor` checks the same list. */ -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "muster.name" . }}
  labels: {{- include "muster.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "muster.wideName" . }}
  labels: {{- include "muster.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes, pods, services, events], verbs: [list, watch]}
  - {apiGroups: [""], resources: [namespaces, limitranges, resourcequotas, persistentvolumeclaims, persistentvolumes], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses, csinodes, csidrivers, csistoragecapacities], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices, resourceclaims, resourceclaimtemplates, deviceclasses], verbs: [list, watch]}
  {{- if or .Values.cluster.admits .Values.cluster.serves }}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  {{- end }}
  {{- range .Values.cluster.admits }}
  - {apiGroups: [{{ include "muster.apiGroup" . | quote }}], resources: [{{ lower . }}s], verbs: [list, watch, patch]}
  {{- if eq . "Pod" }}
  - {apiGroups: [""], resources: [pods], verbs: [get, delete]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  {{- else if eq . "TrainJob" }}
  - {apiGroups: [trainer.kubeflow.org], resources: [trainingruntimes, clustertrainingruntimes], verbs: [list, watch]}
  {{- end }}
  {{- end }}
  {{- range .Values.cluster.serves }}
  {{- $plural := printf "%ss" (lower . | trimPrefix "volcano") }}
  - {apiGroups: [{{ include "muster.apiGroup" . }}], resources: [{{ $plural }}], verbs: [get, list, watch]}
  - {apiGroups: [{{ include "muster.apiGroup" . }}], resources: [{{ $plural }}/status], verbs: [patch]}
  {{- if hasPrefix "Volcano" . }}
  - {apiGroups: [bus.volcano.sh], resources: [commands], verbs: [list, watch, delete]}
  {{- end }}
  {{- if eq . "VolcanoJob" }}
  - {apiGroups: [batch.volcano.sh], resources: [jobs], verbs: [delete]}
  {{- end }}
  {{- end }}
  {{- if .Values.otherPods }}
  - {apiGroups: [""], resources: [pods], verbs: [get, delete]}
  - {apiGroups: [""], resources: [pods/binding, pods/eviction, events], verbs: [create]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, patch]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [patch]}
  - {apiGroups: [scheduling.volcano.sh, scheduling.x-k8s.io], resources: [podgroups], verbs: [list, watch, patch]}
  - {apiGroups: [scheduling.volcano.sh, scheduling.x-k8s.io], resources: [podgroups/status], verbs: [patch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "muster.wideName" . }}
  labels: {{- include "muster.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "muster.wideName" . | quote }}}
subjects: [{kind: ServiceAccount, name: {{ include "muster.name" . }}, namespace: {{ .Release.Namespace }}}]
{{- range include "muster.jobNamespaces" . | fromJsonArray }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "muster.wideName" $ }}
  namespace: {{ . }}
  labels: {{- include "muster.labels" $ | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, create, patch, delete]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [pods/exec, pods/portforward], verbs: [get, create]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [services], verbs: [create, delete]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "muster.wideName" $ }}
  namespace: {{ . }}
  labels: {{- include "muster.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "muster.wideName" $ | quote }}}
subjects: [{kind: ServiceAccount, name: {{ include "muster.name" $ }}, namespace: {{ $.Release.Namespace }}}]
{{- end }}

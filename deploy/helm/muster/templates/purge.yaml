{{- if not .Values.accessOnly -}}
{{- /* After an uninstall, stops the jobs and removes their finalizers. It needs no server. */ -}}
{{- $name := printf "%s-purge" (include "muster.name" .) -}}
{{- $namespaces := include "muster.jobNamespaces" . | fromJsonArray -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  annotations: {{- include "muster.purgeHook" . | nindent 4 }}
---
{{- /* Not a Role in each namespace: one that has been deleted would fail the whole hook. */}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "muster.wideName" . }}:purge
  annotations: {{- include "muster.purgeHook" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, patch, delete]}
  - {apiGroups: [""], resources: [services], verbs: [list, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "muster.wideName" . }}:purge
  annotations: {{- include "muster.purgeHook" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "{{ include "muster.wideName" . }}:purge"}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace }}}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  annotations:
    {{- include "muster.purgeHook" . | nindent 4 }}
    helm.sh/hook-weight: "1"
spec:
  backoffLimit: 3
  template:
    spec:
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      {{- include "muster.podSettings" . | nindent 6 }}
      containers:
        - name: purge
          {{- include "muster.containerSettings" . | nindent 10 }}
          args: {{ concat (list "clusters" "purge" "--yes") $namespaces | toJson }}
          resources: {requests: {cpu: 100m, memory: 256Mi}, limits: {memory: 2Gi}}
{{- end }}

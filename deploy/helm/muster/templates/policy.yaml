{{- if .Values.enforce -}}
{{- /* Policies, and no webhook: while Muster is down, the API server waits for nobody. */ -}}
{{- $admits := .Values.cluster.admits | default list -}}
{{- $objects := without $admits "Pod" -}}
{{- /* What these kinds make on the way to pods must be guarded too, to be trusted as an owner. */ -}}
{{- range $kind, $made := dict "JobSet" (list "Job") "MPIJob" (list "Job") "TrainJob" (list "JobSet" "Job") "RayJob" (list "RayCluster" "Job") -}}
{{- if has $kind $admits }}{{ $objects = concat $objects $made | uniq }}{{ end -}}
{{- end -}}
{{- $scheduler := .Values.cluster.scheduler_name | default "muster" -}}
{{- $name := printf "%s.%s" (include "muster.name" .) .Release.Namespace -}}
{{- range $part := ternary (list "pods") (list "pods" "objects") (empty $objects) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}.{{ $part }}
  labels: {{- include "muster.labels" $ | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      {{- range ternary (list "Pod") $objects (eq $part "pods") }}
      - {apiGroups: [{{ include "muster.apiGroup" . | quote }}], apiVersions: ["*"], resources: [{{ lower . }}s], operations: [CREATE, UPDATE]}
      {{- end }}
  matchConditions:
    - name: not-muster
      expression: request.userInfo.username != 'system:serviceaccount:{{ $.Release.Namespace }}:{{ include "muster.name" $ }}'
  variables:
    - name: labelled
      expression: object.metadata.?labels.orValue({}).exists(key, key in ['muster.dev/queue', 'kueue.x-k8s.io/queue-name'])
    # Anyone can write an owner, so it counts only from a controller outside the namespace.
    - name: byController
      expression: >-
        request.userInfo.username == 'system:kube-controller-manager' ||
        (request.userInfo.username.startsWith('system:serviceaccount:') &&
        !request.userInfo.username.startsWith('system:serviceaccount:' + request.namespace + ':'))
    - name: owners
      expression: object.metadata.?ownerReferences.orValue([]).map(owner, owner.kind)
    - name: admitted
      expression: {{ append $objects "DaemonSet" | toJson | quote }}
    - name: owned
      expression: variables.byController && variables.owners.exists(kind, kind in variables.admitted)
  {{- if eq $part "pods" }}
    - name: gated
      expression: object.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'muster.dev/admission')
  validations:
    - message: >-
        work in this namespace goes through Muster; set `schedulerName: {{ $scheduler }}`
        {{- if has "Pod" $admits }}, or the scheduling gate muster.dev/admission and the label muster.dev/queue{{ end }}
      expression: >-
        oldObject != null || variables.owned || (!has(object.spec.nodeName) && (
        object.spec.schedulerName == '{{ $scheduler }}'
        {{- if has "Pod" $admits }} || (variables.gated && variables.labelled){{ end }}
        {{- if has "SparkApplication" $admits }} || 'sparkoperator.k8s.io/app-name' in object.metadata.?labels.orValue({}){{ end }}))
    - message: only Muster removes the scheduling gate muster.dev/admission
      expression: >-
        oldObject == null || variables.gated ||
        !oldObject.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'muster.dev/admission')
  {{- else }}
    - name: suspended
      expression: dyn(object.spec).?runPolicy.suspend.orValue(dyn(object.spec).?suspend.orValue(false))
    - name: exempt
      expression: variables.owned || dyn(object.spec).?template.spec.schedulerName.orValue('') == '{{ $scheduler }}'
  validations:
    - message: >-
        work in this namespace goes through Muster; create it with `suspend: true` and the label
        muster.dev/queue, which may be `default`
      expression: oldObject != null || variables.exempt || (variables.suspended && variables.labelled)
    - message: only Muster resumes it, and it must keep its queue's label
      expression: >-
        oldObject == null || variables.exempt ||
        !oldObject.metadata.?labels.orValue({}).exists(key, key in ['muster.dev/queue', 'kueue.x-k8s.io/queue-name']) ||
        (variables.labelled && (variables.suspended ||
        !dyn(oldObject.spec).?runPolicy.suspend.orValue(dyn(oldObject.spec).?suspend.orValue(false))))
  {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}.{{ $part }}
  labels: {{- include "muster.labels" $ | nindent 4 }}
spec:
  policyName: {{ $name }}.{{ $part }}
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: In, values: {{ include "muster.jobNamespaces" $ }}}
{{- end }}
{{- end }}

{{- range (.Files.Get "custom-resources.json" | fromJson).items }}
{{- if has .spec.names.kind ($.Values.cluster.serves | default list) }}
---
{{ toJson . }}
{{- end }}
{{- end }}

apiVersion: v1
kind: Service
metadata: {{- include "tutti.metadata" (dict "root" . "name" (include "tutti.serviceName" .)) | nindent 2 }}
spec:
  selector: {{- include "tutti.selectorLabels" . | nindent 4 }}
  ports:
    - name: metrics
      port: 8080
      targetPort: metrics
      {{- if .Values.metrics.secure.enabled }}
      appProtocol: https
      {{- end }}

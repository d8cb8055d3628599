# The Valkey that knows which pod holds each session. It needs no disk: after a restart, the gateways fill it again.
# Two of them behind one Service could give one ID to two pods. A StatefulSet, unlike a Deployment, never runs a second.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: session-gateway-store
spec:
  replicas: 1
  serviceName: session-gateway-store
  selector:
    matchLabels: { app.kubernetes.io/name: session-gateway-store }
  template:
    metadata:
      labels: { app.kubernetes.io/name: session-gateway-store }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: valkey
          image: valkey/valkey:9
          command: [valkey-server]
          args: [--requirepass, $(STORE_PASSWORD), --save, "", --maxmemory, 256mb, --maxmemory-policy, noeviction]
          env:
            - name: STORE_PASSWORD
              valueFrom:
                secretKeyRef: { name: session-gateway, key: store-password }
          ports:
            - { name: store, containerPort: 6379 }
          readinessProbe:
            tcpSocket: { port: store }
            periodSeconds: 1
          resources:
            requests: { cpu: 100m, memory: 384Mi }
            limits: { memory: 384Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
---
apiVersion: v1
kind: Service
metadata:
  name: session-gateway-store
spec:
  selector: { app.kubernetes.io/name: session-gateway-store }
  ports:
    - { name: store, port: 6379, targetPort: store }

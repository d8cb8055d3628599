# Each pod is one host of a fleet: a gateway with its workers. Any pod accepts any request.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: session-gateway
spec:
  replicas: 3
  # A new pod is ready, and known to the others, before an old one is told to hand its sessions over.
  minReadySeconds: 3
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels: { app.kubernetes.io/name: session-gateway }
  template:
    metadata:
      labels: { app.kubernetes.io/name: session-gateway }
    spec:
      # More than fleet.drain_on_signal, stop_timeout (10 s) and workers.stop_timeout (10 s) together.
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: session-gateway }
      containers:
        - name: gateway
          image: app
          command: [tini, --, session-gateway, run]
          workingDir: /app
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: { fieldPath: status.podIP }
            - name: FLEET_SECRET
              valueFrom:
                secretKeyRef: { name: session-gateway, key: fleet-secret }
            - name: STORE_PASSWORD
              valueFrom:
                secretKeyRef: { name: session-gateway, key: store-password }
            - name: ADMIN_TOKEN
              valueFrom:
                secretKeyRef: { name: session-gateway, key: admin-token }
          ports:
            - { name: http, containerPort: 8000 }
            - { name: fleet, containerPort: 8001 }
            - { name: admin, containerPort: 9090 }
          # /livez answers while the workers still start, so a slow app needs no longer probe.
          startupProbe:
            httpGet: { path: /livez, port: admin }
            periodSeconds: 1
            failureThreshold: 60
          # A restart ends every worker in the pod, so this probe is patient.
          livenessProbe:
            httpGet: { path: /livez, port: admin }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 1
            timeoutSeconds: 3
            failureThreshold: 2
          # The memory must also hold the volume "state", and the sessions that arrive from a pod that leaves.
          resources:
            requests: { cpu: "1", memory: 2Gi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /app/gateway.yaml, subPath: gateway.yaml, readOnly: true }
            - { name: state, mountPath: /run/gateway }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: config
          configMap: { name: session-gateway }
        - name: state
          emptyDir: { medium: Memory, sizeLimit: 512Mi }
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: session-gateway
spec:
  selector: { app.kubernetes.io/name: session-gateway }
  ports:
    - { name: http, port: 80, targetPort: http }
---
# When nodes are drained, one pod leaves at a time, so that its sessions have somewhere to go.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: session-gateway
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/name: session-gateway }

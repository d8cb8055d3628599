# Only gateways reach the fleet's port and the store. This needs a network plugin that enforces policies.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: session-gateway
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: session-gateway }
  policyTypes: [Ingress]
  ingress:
    # The admin port has its token, and is open so that Prometheus can scrape it.
    - ports: [{ port: http }, { port: admin }]
    - ports: [{ port: fleet }]
      from:
        - podSelector:
            matchLabels: { app.kubernetes.io/name: session-gateway }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: session-gateway-store
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: session-gateway-store }
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: store }]
      from:
        - podSelector:
            matchLabels: { app.kubernetes.io/name: session-gateway }

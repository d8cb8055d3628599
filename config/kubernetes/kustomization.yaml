# The Secret is in no file, so that it cannot be committed. Make it once, in the same namespace:
#
#   kubectl create secret generic session-gateway \
#     --from-literal=fleet-secret="$(openssl rand -hex 32)" \
#     --from-literal=store-password="$(openssl rand -hex 32)" \
#     --from-literal=admin-token="$(openssl rand -hex 32)"
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
images:
  - name: app
    newName: registry.example.com/my-app # where you push the image
    newTag: "1" # a new tag replaces the pods
resources:
  - deployment.yaml
  - store.yaml
  - network-policy.yaml
configMapGenerator:
  - name: session-gateway
    files: [gateway.yaml]

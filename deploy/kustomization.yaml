# bayplan as a second scheduler, for pods with `schedulerName: bayplan`. See docs/operations.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: bayplan
resources:
  - namespace.yaml
  - rbac.yaml
  - deployment.yaml
# The name gets a hash of the files, so editing one rolls the replicas.
configMapGenerator:
  - name: bayplan-files
    files:
      - config.yaml
      - plugins.py
images:
  - name: bayplan
    newName: bayplan # where you pushed the image
    newTag: 0.1.0

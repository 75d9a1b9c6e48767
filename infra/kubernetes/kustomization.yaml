# See docs/deploying.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: boxplace
resources: [namespace.yaml, network-policy.yaml, cluster.yaml, augment.yaml]
images:
  - name: boxplace
    newName: boxplace # Where you pushed the image.
    newTag: 0.1.0

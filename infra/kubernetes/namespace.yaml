apiVersion: v1
kind: Namespace
metadata:
  name: boxplace
  labels:
    pod-security.kubernetes.io/enforce: restricted

apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: boxplace
spec:
  scheduler:
    spec:
      automountServiceAccountToken: false
      securityContext: &pod-security
        runAsNonRoot: true
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: scheduler
          image: boxplace
          args: [dask, scheduler, --no-dashboard]
          securityContext: &container-security
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          # The operator looks for these names.
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
            - {name: http-dashboard, containerPort: 8787, protocol: TCP}
          readinessProbe:
            httpGet: {port: http-dashboard, path: /health}
          resources:
            requests: {cpu: 500m, memory: 2Gi}
    service:
      type: ClusterIP
      selector:
        dask.org/cluster-name: boxplace
        dask.org/component: scheduler
      ports:
        - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
        - {name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP}
  worker:
    replicas: 2
    spec:
      automountServiceAccountToken: false
      securityContext: *pod-security
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: worker
          image: boxplace
          # The operator sets both variables.
          args: [boxplace, worker, $(DASK_SCHEDULER_ADDRESS), --name, $(DASK_WORKER_NAME), --resources, GPU=1]
          env:
            - {name: OMP_NUM_THREADS, value: "4"}
          envFrom:
            - secretRef: {name: boxplace, optional: true}
          securityContext: *container-security
          resources:
            requests: {cpu: "4", memory: 16Gi}
            limits: {nvidia.com/gpu: "1"}
          volumeMounts:
            - {name: data, mountPath: /data, readOnly: true}
            - {name: results, mountPath: /results}
            - {name: cache, mountPath: /home/boxplace/.cache}
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: boxplace-data, readOnly: true}}
        - {name: results, persistentVolumeClaim: {claimName: boxplace-results}}
        - {name: cache, emptyDir: {}}

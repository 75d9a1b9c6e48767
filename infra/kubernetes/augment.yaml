# One run on the cluster. Each retry resumes the store.
apiVersion: batch/v1
kind: Job
metadata:
  name: augment
spec:
  backoffLimit: 6
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: augment
          image: boxplace
          args:
            - boxplace
            - augment
            - /data/nuscenes
            - /results/store
            - --edits=1000
            - --scheduler=tcp://boxplace-scheduler:8786
          env:
            - {name: BOXPLACE_HOME, value: /results/home}
          envFrom:
            - secretRef: {name: boxplace, optional: true}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: "2", memory: 8Gi}
          volumeMounts:
            - {name: data, mountPath: /data, readOnly: true}
            - {name: results, mountPath: /results}
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: boxplace-data, readOnly: true}}
        - {name: results, persistentVolumeClaim: {claimName: boxplace-results}}

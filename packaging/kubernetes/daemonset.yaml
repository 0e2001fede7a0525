# Records one service on every node, and serves its metrics. Set image, --pod and --container.
# On a node without that pod, memleak waits for it.
#
#   kubectl apply -f daemonset.yaml
#   kubectl exec memleak-x7k2p -- memleak trend /var/lib/memleak
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: memleak
  labels:
    app.kubernetes.io/name: memleak
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: memleak
  template:
    metadata:
      labels:
        app.kubernetes.io/name: memleak
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      hostPID: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      containers:
        - name: memleak
          image: localhost/memleak:0.1.0
          args:
            - record
            - --pod=shop/api-*
            - --container=api
            - --every=10m
            - --store=/var/lib/memleak
            - --keep=14d
            - --listen=0.0.0.0:9464
          env:
            - name: MEMLEAK_HOST
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          ports:
            - name: metrics
              containerPort: 9464
          securityContext:
            privileged: true
          # No CPU limit: a memleak that is throttled leaves its probes on the target for longer.
          resources:
            requests:
              cpu: 50m
              memory: 256Mi
            limits:
              memory: 2Gi
          volumeMounts:
            - name: store
              mountPath: /var/lib/memleak
      volumes:
        - name: store
          hostPath:
            path: /var/lib/memleak
            type: DirectoryOrCreate

# One hunt on one node. Set nodeName and image, and then:
#
#   kubectl apply -f pod.yaml
#   kubectl logs -f memleak
#   kubectl delete pod memleak
#
# As it stands, it ranks the node's processes. To trace a pod for a minute, use:
#
#   args: ["--pod", "shop/api-7d9f6c5b8-x2x4q", "--container", "api", "60", "1"]
apiVersion: v1
kind: Pod
metadata:
  name: memleak
spec:
  nodeName: node-1
  hostPID: true
  restartPolicy: Never
  automountServiceAccountToken: false
  enableServiceLinks: false
  # A node that is short of memory is tainted.
  tolerations:
    - operator: Exists
  containers:
    - name: memleak
      image: localhost/memleak:0.1.0
      args: ["ps", "30s"]
      env:
        - name: MEMLEAK_HOST
          valueFrom:
            fieldRef:
              fieldPath: spec.nodeName
      securityContext:
        privileged: true
      resources:
        requests:
          cpu: 50m
          memory: 128Mi
        limits:
          memory: 2Gi

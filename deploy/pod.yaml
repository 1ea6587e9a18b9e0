# One app and its sidecar, on SQLite. Set the two images and MODEL, then:
#   kubectl create secret generic toolnexus --from-literal=openai-api-key="$OPENAI_API_KEY"
#   kubectl apply -f deploy/pod.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: toolnexus-sqlite
data:
  sidecar.yaml: |
    listen: unix:/run/toolnexus/sidecar.sock
    socket_mode: "660"
    store: sqlite:////data/sidecar.db
    http_listen: 0.0.0.0:7412
    models:
      default:
        style: openai
        model: ${MODEL}
        api_key_file: ${KEYS}/openai-api-key
    limits:
      drain_ms: 20000
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: toolnexus-data
spec:
  # A block device: SQLite is not safe on a network file system.
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 10Gi}
---
apiVersion: v1
kind: Pod
metadata:
  name: app
spec:
  # The app stops first, and the sidecar gets what is left: 30 s for the app, then drain_ms and 10 s to stop.
  terminationGracePeriodSeconds: 60
  automountServiceAccountToken: false
  securityContext:
    runAsNonRoot: true
    # The group of the volumes and the socket, which both containers get.
    fsGroup: 10001
    seccompProfile: {type: RuntimeDefault}
  initContainers:
    - name: sidecar
      image: toolnexus-sidecar:0.1.0
      # A native sidecar: it is up before the app starts, and until the app has stopped.
      restartPolicy: Always
      env:
        - {name: TOOLNEXUS_CONFIG, value: /etc/toolnexus/sidecar.yaml}
        # For `kubectl exec -c sidecar ... toolnexus-sidecar watch`.
        - {name: TOOLNEXUS_ADDRESS, value: "unix:/run/toolnexus/sidecar.sock"}
        - {name: MODEL, value: your-model}
        - {name: KEYS, value: /etc/toolnexus-keys}
      ports:
        - {name: metrics, containerPort: 7412}
      startupProbe:
        httpGet: {path: /healthz, port: metrics}
        periodSeconds: 1
        failureThreshold: 120
      readinessProbe:
        httpGet: {path: /healthz, port: metrics}
        periodSeconds: 5
        timeoutSeconds: 3
      # Not /healthz: that also fails while the store does, which no restart would cure.
      livenessProbe:
        httpGet: {path: /metrics, port: metrics}
        periodSeconds: 30
        timeoutSeconds: 10
      resources:
        requests: {cpu: 100m, memory: 256Mi}
        limits: {memory: 1Gi}
      securityContext:
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: config, mountPath: /etc/toolnexus, readOnly: true}
        - {name: keys, mountPath: /etc/toolnexus-keys, readOnly: true}
        - {name: socket, mountPath: /run/toolnexus}
        - {name: data, mountPath: /data}
  containers:
    - name: app
      image: your-app:1.0.0
      env:
        - {name: TOOLNEXUS_ADDRESS, value: "unix:/run/toolnexus/sidecar.sock"}
      securityContext:
        runAsUser: 1000
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: socket, mountPath: /run/toolnexus}
  volumes:
    - {name: config, configMap: {name: toolnexus-sqlite}}
    # As a file, since a variable would not follow a change of the Secret.
    - {name: keys, secret: {secretName: toolnexus}}
    - {name: socket, emptyDir: {medium: Memory}}
    - {name: data, persistentVolumeClaim: {claimName: toolnexus-data}}

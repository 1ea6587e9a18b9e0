# Three pods whose sidecars share PostgreSQL, so that any of them carries on any session. Set the images and MODEL, then:
#   kubectl create secret generic toolnexus \
#     --from-literal=openai-api-key="$OPENAI_API_KEY" --from-literal=database-url="$DATABASE_URL"
#   kubectl apply -f deploy/replicas.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: toolnexus-postgres
data:
  sidecar.yaml: |
    listen: unix:/run/toolnexus/sidecar.sock
    socket_mode: "660"
    store: ${DATABASE_URL}
    http_listen: 0.0.0.0:7412
    models:
      default:
        style: openai
        model: ${MODEL}
        api_key_file: ${KEYS}/openai-api-key
    limits:
      drain_ms: 20000
      lease_ms: 15000
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: app
spec:
  replicas: 3
  selector:
    matchLabels: {app.kubernetes.io/name: app}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app.kubernetes.io/name: app}
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: app}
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
            - name: DATABASE_URL
              valueFrom: {secretKeyRef: {name: toolnexus, key: database-url}}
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
        - {name: config, configMap: {name: toolnexus-postgres}}
        # As a file, since a variable would not follow a change of the Secret.
        - {name: keys, secret: {secretName: toolnexus}}
        - {name: socket, emptyDir: {medium: Memory}}
        # Scratch space only.
        - {name: data, emptyDir: {}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: app
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: app}

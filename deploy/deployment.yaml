# The highest value outside the system's own classes, so that no workload preempts the scheduler.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: bayplan
value: 1000000000
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: bayplan
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: bayplan}
  template:
    metadata:
      labels: {app.kubernetes.io/name: bayplan}
    spec:
      serviceAccountName: bayplan
      priorityClassName: bayplan
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: bayplan}
      containers:
        - name: bayplan
          image: bayplan
          args:
            - run
            - --config=/etc/bayplan/config.yaml
            - --plugin=/etc/bayplan/plugins.py
            - --authentication-skip-lookup # scrapers use tokens, so no right in kube-system is needed
          ports:
            - {name: https, containerPort: 10259}
          startupProbe:
            httpGet: {path: /livez, port: https, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /livez, port: https, scheme: HTTPS}
            timeoutSeconds: 15
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            timeoutSeconds: 15
          resources:
            requests: {cpu: 200m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/bayplan, readOnly: true}
      volumes:
        - name: config
          configMap: {name: bayplan-files}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: bayplan
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: bayplan}

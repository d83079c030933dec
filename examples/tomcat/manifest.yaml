apiVersion: v1
kind: ConfigMap
metadata:
  name: tomcat
data:
  CATALINA_OPTS: -XX:MaxRAMPercentage=60
  DATABASE_URL: jdbc:postgresql://postgres/postgres
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tomcat
spec:
  replicas: 1
  selector:
    matchLabels: {app: tomcat}
  template:
    metadata:
      labels: {app: tomcat}
      annotations:
        cri-shim/warm-start: http:8080/ready
        # Its pool connects as it starts, so it is captured only once you uncomment the next line, which its first Event offers.
        # cri-shim/may-differ: connection:postgres:5432
    spec:
      containers:
        - name: app
          image: registry.example/tomcat:1.0
          command: [sh, /app/start.sh]
          ports:
            - {name: http, containerPort: 8080}
          envFrom:
            - configMapRef: {name: tomcat}
            - secretRef: {name: postgres}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {cpu: "1", memory: 512Mi}
          startupProbe:
            httpGet: {port: http, path: /ready}
            timeoutSeconds: 5
            failureThreshold: 30
          readinessProbe:
            httpGet: {port: http, path: /ready}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {port: http, path: /ready}
            timeoutSeconds: 5
---
apiVersion: v1
kind: Service
metadata:
  name: tomcat
spec:
  selector: {app: tomcat}
  ports:
    - {name: http, port: 80, targetPort: http}

# The database that Tomcat uses. It does not start warm, and forgets its data when the pod goes.
apiVersion: v1
kind: Secret
metadata:
  name: postgres
stringData:
  POSTGRES_PASSWORD: change-me
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: postgres
spec:
  replicas: 1
  selector:
    matchLabels: {app: postgres}
  template:
    metadata:
      labels: {app: postgres}
    spec:
      securityContext: {runAsUser: 1000}
      containers:
        - name: app
          image: registry.example/postgres:1.0
          command:
            - sh
            - -ec
            - |
              PATH=$PATH:/usr/lib/postgresql/17/bin
              if [ ! -d "$PGDATA" ]; then
                echo "$POSTGRES_PASSWORD" | initdb --username postgres --pwfile /dev/fd/0 --auth scram-sha-256 --no-sync
                echo 'host all all all scram-sha-256' >>"$PGDATA/pg_hba.conf"
              fi
              exec postgres -c listen_addresses='*' -c unix_socket_directories=''
          ports:
            - {name: postgres, containerPort: 5432}
          env:
            - {name: PGDATA, value: /data/postgres}
          envFrom:
            - secretRef: {name: postgres}
          volumeMounts:
            - {name: data, mountPath: /data}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {cpu: "1", memory: 512Mi}
          startupProbe:
            tcpSocket: {port: postgres}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 120
          readinessProbe:
            tcpSocket: {port: postgres}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            tcpSocket: {port: postgres}
            timeoutSeconds: 5
      volumes:
        - name: data
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: postgres
spec:
  selector: {app: postgres}
  ports:
    - {name: postgres, port: 5432, targetPort: postgres}

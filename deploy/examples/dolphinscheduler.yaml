# The rest of a DolphinScheduler installation, beside the workers and the Secret in dsworker.yaml.
apiVersion: ds.apache.dolphinscheduler.dev/v1alpha1
kind: DSMaster
metadata:
  name: masters
spec:
  replicas: 2
  version: 3.2.2
  zookeeper_connect: zookeeper:2181
  datasource:
    drive_name: org.postgresql.Driver
    url: jdbc:postgresql://postgres:5432/dolphinscheduler
    username: dolphinscheduler
    password_secret_ref: { name: dolphinscheduler-database, key: password }
  pod:
    resources:
      limits:
        memory: 2Gi
  hpa:
    worker_name: etl
    min_replicas: 2
    max_replicas: 10
    cpu_average_utilization: 70
---
apiVersion: ds.apache.dolphinscheduler.dev/v1alpha1
kind: DSApi
metadata:
  name: api
spec:
  replicas: 1
  version: 3.2.2
  zookeeper_connect: zookeeper:2181
  datasource:
    drive_name: org.postgresql.Driver
    url: jdbc:postgresql://postgres:5432/dolphinscheduler
    username: dolphinscheduler
    password_secret_ref: { name: dolphinscheduler-database, key: password }
---
apiVersion: ds.apache.dolphinscheduler.dev/v1alpha1
kind: DSAlert
metadata:
  name: alerts
spec:
  replicas: 1
  version: 3.2.2
  zookeeper_connect: zookeeper:2181
  datasource:
    drive_name: org.postgresql.Driver
    url: jdbc:postgresql://postgres:5432/dolphinscheduler
    username: dolphinscheduler
    password_secret_ref: { name: dolphinscheduler-database, key: password }

# Two DolphinScheduler workers. On a real cluster, point them at your own ZooKeeper and database, and
# put your password in the Secret.
apiVersion: v1
kind: Secret
metadata:
  name: dolphinscheduler-database
stringData:
  password: change-me
---
apiVersion: ds.apache.dolphinscheduler.dev/v1alpha1
kind: DSWorker
metadata:
  name: etl
spec:
  replicas: 2
  version: 3.2.2
  zookeeper_connect: zookeeper:2181
  datasource:
    drive_name: org.postgresql.Driver
    url: jdbc:postgresql://postgres:5432/dolphinscheduler
    username: dolphinscheduler
    password_secret_ref:
      name: dolphinscheduler-database
      key: password
  pod:
    resources:
      requests:
        cpu: 500m
        memory: 2Gi
      limits:
        memory: 2Gi

apiVersion: v2
name: tutti
description: One operator manager for Dask, PodGroup, DSWorker and RuntimeTaskGroup
type: application
version: 0.1.0
appVersion: 0.1.0

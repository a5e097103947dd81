# The published jar has no configuration. Whatever the pod must supply is absent here, and the probe groups
# are left to Spring's detection of Kubernetes, as in the image.
server.port: 1235
registry:
  type: zookeeper
  zookeeper:
    namespace: dolphinscheduler
    block-until-connected: 30s
    retry-policy: { base-sleep-time: 100ms, max-sleep: 1s, max-retries: 10 }
management:
  endpoints.web.exposure.include: health,prometheus,env
  endpoint.health.show-details: always
  health: { defaults.enabled: false, db.enabled: true }
  metrics.tags.application: worker-server
metrics.enabled: true

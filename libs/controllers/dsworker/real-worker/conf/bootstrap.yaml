spring.application.name: worker-server
spring.cloud.kubernetes.reload: { enabled: true, mode: event }

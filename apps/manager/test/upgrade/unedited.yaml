# What the test leaves as the release made it, beside that release's own examples.
apiVersion: v1
kind: List
items:
  - apiVersion: kubernetes.dask.org/v1
    kind: DaskJob
    metadata:
      name: running
      labels: &labels
        team: data
        app.kubernetes.io/managed-by: Helm
        applyset.kubernetes.io/part-of: applyset-bmnrEbUuq0bOPHr2YyV1Ld3wBOTkEhTRzNUzHv5EUMU-v1
      annotations: &annotations
        meta.helm.sh/release-name: analytics
        argocd.argoproj.io/tracking-id: analytics:example.com/Owner:analytics/owner
    spec: &job
      suspend: false
      job:
        metadata: { labels: {} }
        spec:
          restartPolicy: Never
          containers:
            - name: job
              image: ghcr.io/dask/dask:2025.9.1
              env: []
              resources: &resources
                requests: { cpu: '0.5', memory: 1024Mi }
                limits: { cpu: 1000m }
      cluster:
        metadata: { labels: { stage: nightly } }
        spec:
          startAsGang: true
          scheduler:
            service: {}
            spec: &scheduler
              containers:
                - name: scheduler
                  image: ghcr.io/dask/dask:2025.9.1
                  args: [dask, scheduler]
                  resources: *resources
          worker:
            forceRemovalAfterSeconds: 600
            spec: &worker
              containers:
                - name: worker
                  image: ghcr.io/dask/dask:2025.9.1
                  args: [dask, worker]
                  resources: *resources

  - apiVersion: kubernetes.dask.org/v1
    kind: DaskJob
    metadata: { name: succeeded, labels: *labels, annotations: *annotations }
    spec: *job

  - apiVersion: kubernetes.dask.org/v1
    kind: DaskJob
    metadata: { name: failed }
    spec: *job

  - apiVersion: dask.charmtx.com/v1alpha1
    kind: Cluster
    metadata: { name: adaptive-charm, labels: *labels, annotations: *annotations }
    spec:
      scheduler:
        template: { metadata: {}, spec: *scheduler }
      workers:
        replicas: 1
        adaptive: { minimum: 1, maximum: 3 }
        template: { spec: *worker }

  # The default image, which has no HTTP API. It has no workers because the test cluster binds no volumes.
  - apiVersion: distributed-compute.dominodatalab.com/v1alpha1
    kind: DaskCluster
    metadata: { name: claims, labels: *labels, annotations: *annotations }
    spec:
      networkPolicy: { enabled: false }
      worker:
        replicas: 0
        resources: *resources
        volumeMounts: [{ name: spill, mountPath: /spill }]
        volumeClaimTemplates:
          - name: spill
            spec: { accessModes: [ReadWriteOnce], resources: { requests: { storage: 1024Mi } } }

  - apiVersion: scheduling.x-k8s.io/v1alpha1
    kind: PodGroup
    metadata: { name: gang, labels: *labels, annotations: *annotations }
    spec: { minMember: 1, minResources: { cpu: 1000m, memory: 1024Mi }, scheduleTimeoutSeconds: 600 }

  - apiVersion: v1
    kind: Pod
    metadata: { name: gang-member, labels: { scheduling.x-k8s.io/pod-group: gang } }
    spec:
      schedulingGates: [{ name: tutti.operator/gang }]
      containers: [{ name: member, image: 'simulated:1', resources: *resources }]

  - apiVersion: scheduling.sigs.k8s.io/v1alpha1
    kind: PodGroup
    metadata: { name: legacy, labels: *labels, annotations: *annotations }
    spec: { minMember: 1, minResources: {} }

  - apiVersion: v1
    kind: Pod
    metadata: { name: legacy-member, labels: { pod-group.scheduling.sigs.k8s.io: legacy } }
    spec:
      containers: [{ name: member, image: 'simulated:1' }]

  - apiVersion: operator.kubeadm.x-k8s.io/v1alpha1
    kind: RuntimeTask
    metadata: { name: failed, labels: *labels, annotations: *annotations }
    spec:
      nodeName: workloads
      commands: [{ pass: {} }, { fail: {} }, { preflight: {} }]

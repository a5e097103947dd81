import { ApiError, type Job, Jobs, type KubeClient, type Pod, Pods } from '@tutti/kube';
import { buildPod, eventually, follow, type TestCluster } from '@tutti/testing';

export const QUEUE_LABEL = 'kueue.x-k8s.io/queue-name';
export const KUEUE_GATE = 'kueue.x-k8s.io/admission';
const STOPPING = 'kueue.x-k8s.io/stopping';
const RETRY_MS = 100;

/** Stands in for Kueue's webhook, which lets no pod that it has admitted change its queue. */
export async function freezeQueueLabels(cluster: TestCluster): Promise<void> {
  const head = { apiVersion: 'admissionregistration.k8s.io/v1', metadata: { name: 'freeze-queue-labels' } };
  const rule = { apiGroups: [''], apiVersions: ['v1'], operations: ['UPDATE'], resources: ['pods'] };
  const expression = `object.metadata.?labels[?'${QUEUE_LABEL}'] == oldObject.metadata.?labels[?'${QUEUE_LABEL}']`;
  const items = [
    {
      ...head,
      kind: 'ValidatingAdmissionPolicy',
      spec: { matchConstraints: { resourceRules: [rule] }, validations: [{ expression }] },
    },
    {
      ...head,
      kind: 'ValidatingAdmissionPolicyBinding',
      spec: { policyName: head.metadata.name, validationActions: ['Deny'] },
    },
  ];
  await cluster.kubectl(['create', '-f', '-'], JSON.stringify({ apiVersion: 'v1', kind: 'List', items }));
  const key = { namespace: await cluster.createNamespace(), name: 'probe' };
  await cluster.client.create(Pods, buildPod(key, { schedulingGates: [{ name: KUEUE_GATE }] }));
  let attempts = 0;
  const relabel = (): Promise<Pod> =>
    cluster.client.patch(Pods, key, { metadata: { labels: { [QUEUE_LABEL]: `queue-${attempts++}` } } });
  await eventually(() => expect(relabel()).rejects.toThrow(head.metadata.name));
}

/** What Kueue does to the pods of a workload that it admits, if it does not go by suspension. */
export async function admitPods({ client }: TestCluster, pods: readonly Pod[]): Promise<void> {
  const spec = { schedulingGates: [{ name: KUEUE_GATE, $patch: 'delete' }] };
  for (const { metadata } of pods) await client.strategicMerge(Pods, metadata, { spec });
}

/**
 * A stand-in for Kueue's controller of one Job, which no package source here has. Like Kueue, it copies the template
 * when the Job is created, resumes the Job whenever it is admitted, and puts the copy's labels and gates back on every
 * change of the Job for as long as it is evicted.
 */
export class KueueStandIn {
  /** How often it has put the template back. */
  restores = 0;
  private state: 'pending' | 'admitted' | 'evicted' = 'pending';
  private work = Promise.resolve();
  private readonly client: KubeClient;

  constructor(
    cluster: TestCluster,
    private readonly created: Job,
  ) {
    this.client = cluster.client.scoped({ fieldManager: 'kueue' });
    const { namespace, name } = created.metadata;
    const scope = { namespace, fieldSelector: `metadata.name=${name}` };
    const stop = follow(this.client, Jobs, { changed: () => this.wake() }, scope);
    cluster.onStop(async () => {
      this.state = 'pending';
      await stop();
      await this.work;
    });
  }

  admit(): void {
    this.state = 'admitted';
    this.wake();
  }

  evict(): void {
    this.state = 'evicted';
    this.wake();
  }

  private wake(): void {
    this.work = this.work
      .then(() => this.reconcile())
      .catch((error: unknown) => {
        if (!(error instanceof ApiError)) throw error;
        setTimeout(() => this.wake(), RETRY_MS);
      });
  }

  private async reconcile(): Promise<void> {
    if (this.state === 'pending') return;
    let job = await this.client.get(Jobs, this.created.metadata);
    if (this.state === 'admitted') {
      if (job.spec?.suspend) await this.patch(job, { spec: { suspend: false } });
      return;
    }
    if (!job.spec?.suspend) job = await this.patch(job, { spec: { suspend: true } }, { [STOPPING]: 'true' });
    if (job.status?.startTime)
      job = await this.patch(job, { status: { startTime: null } }, undefined, 'status');
    await this.restore(job);
  }

  private async restore(job: Job): Promise<void> {
    const copy = this.created.spec?.template;
    const added = Object.keys(job.spec?.template.metadata?.labels ?? {}).filter(
      (key) => !copy?.metadata?.labels?.[key],
    );
    if (added.length === 0 && !job.metadata.annotations?.[STOPPING]) return;
    const template = {
      metadata: { labels: Object.fromEntries(added.map((key) => [key, null])) },
      spec: { schedulingGates: copy?.spec?.schedulingGates ?? null },
    };
    await this.patch(job, { spec: { template } }, { [STOPPING]: null });
    this.restores++;
  }

  private patch(
    { metadata }: Job,
    change: object,
    annotations?: object,
    subresource?: 'status',
  ): Promise<Job> {
    const { resourceVersion } = metadata;
    return this.client.patch(
      Jobs,
      metadata,
      { ...change, metadata: { resourceVersion, annotations } },
      subresource,
    );
  }
}

import { type Draft, isDeleting, type Job, Jobs, type Pod, Pods, type PodSpec } from '@tutti/kube';
import { eventsOf, eventually, follow, type TestCluster } from '@tutti/testing';
import { isGated } from '../src/admission/gate.ts';
import { CURRENT } from '../src/apis.ts';
import { GANG_LABEL, groupNamedBy, STATE_LABEL } from '../src/job-label/labels.ts';
import { type Arena, ONE_GPU } from './arena.ts';

export interface JobOptions {
  name?: string;
  /** The value of the label. With null it has none. */
  gang?: string | null;
  size?: number;
  metadata?: Partial<Job['metadata']>;
  spec?: Partial<NonNullable<Job['spec']>>;
  podLabels?: Record<string, string>;
  pod?: Partial<PodSpec>;
}

/** A Job with no labels of its own would take its template's. */
export const ON_TEMPLATE: JobOptions = {
  gang: null,
  metadata: { labels: { team: 'a' } },
  podLabels: { [GANG_LABEL]: 'true' },
};

/** Its pods want one of the arena's GPUs each, and one failure ends it. */
export function jobIn({ namespace }: Arena, options: JobOptions = {}): Draft<Job> {
  const { name = 'train', gang = 'true', size = 3, metadata, spec, podLabels, pod } = options;
  const labels = { ...(gang !== null && { [GANG_LABEL]: gang }), ...metadata?.labels };
  return {
    metadata: { namespace, name, ...metadata, labels },
    spec: {
      parallelism: size,
      completions: size,
      backoffLimit: 0,
      template: {
        metadata: podLabels && { labels: podLabels },
        spec: { ...ONE_GPU, restartPolicy: 'Never', nodeSelector: { arena: namespace }, ...pod },
      },
      ...spec,
    },
  };
}

/** One Job, as its user handles it. */
export class LabelledJob {
  constructor(
    private readonly cluster: TestCluster,
    readonly created: Job,
  ) {}

  static async create(cluster: TestCluster, arena: Arena, options?: JobOptions): Promise<LabelledJob> {
    return new LabelledJob(cluster, await cluster.client.create(Jobs, jobIn(arena, options)));
  }

  read(): Promise<Job> {
    return this.cluster.client.get(Jobs, this.created.metadata);
  }

  patch(patch: Record<string, unknown>): Promise<Job> {
    return this.cluster.client.patch(Jobs, this.created.metadata, patch);
  }

  label(value: string | null): Promise<Job> {
    return this.patch({ metadata: { labels: { [GANG_LABEL]: value } } });
  }

  /** Those that are not being deleted. */
  async pods(): Promise<Pod[]> {
    const { namespace, uid } = this.created.metadata;
    const labelSelector = `batch.kubernetes.io/controller-uid=${uid}`;
    const pods = await this.cluster.client.list(Pods, { namespace, labelSelector });
    return pods.filter((pod) => !isDeleting(pod));
  }

  /** Waits until it has exactly these pods: held or running as a gang's members, and `others` outside any group. */
  has(expected: { held?: number; running?: number; others?: number }): Promise<Pod[]> {
    return eventually(async () => {
      const pods = (await this.pods()).filter(({ status }) => status?.phase !== 'Succeeded');
      const members = pods.filter(({ metadata }) => groupNamedBy(metadata.labels));
      const held = members.filter(isGated).length;
      const running = members.filter(({ status }) => status?.phase === 'Running').length;
      const census = {
        held,
        running,
        others: pods.length - members.length,
        pending: members.length - held - running,
      };
      expect(census).toEqual({ held: 0, running: 0, others: 0, pending: 0, ...expected });
      return pods;
    });
  }

  /** Waits until exactly this many of its pods run. */
  runs(count: number): Promise<Pod[]> {
    return eventually(async () => {
      const running = (await this.pods()).filter(({ status }) => status?.phase === 'Running');
      expect(running).toHaveLength(count);
      return running;
    });
  }

  /** The Job controller records the start after making the pods. Until then, Tutti takes a Job to have none. */
  async hasStartTime(): Promise<void> {
    await eventually(async () => expect((await this.read()).status?.startTime).toBeDefined());
  }

  isIn(state: string): Promise<Job> {
    return eventually(async () => {
      const job = await this.read();
      expect(job.metadata.labels?.[STATE_LABEL]).toBe(state);
      return job;
    });
  }

  async hasEvent(reason: string, message: string | RegExp = ''): Promise<void> {
    await eventually(async () => {
      const events = await eventsOf(this.cluster.client, this.created);
      const messages = events.filter((event) => event.reason === reason).map((event) => event.message);
      expect(messages).toContainEqual(expect.stringMatching(message));
    });
  }

  /** Lets its running pods succeed, and waits until it is complete with no failure. */
  async completes(): Promise<void> {
    for (const pod of await this.pods())
      if (pod.status?.phase === 'Running') await this.cluster.nodes.succeed(pod.metadata);
    await eventually(async () => {
      const { status } = await this.read();
      expect(status?.conditions).toContainEqual(
        expect.objectContaining({ type: 'Complete', status: 'True' }),
      );
      expect(status?.failed ?? 0).toBe(0);
    });
  }

  async groupName(): Promise<string> {
    return (await this.read()).spec?.template.metadata?.labels?.[CURRENT.label] ?? '';
  }
}

/** Every pod that there has been, as it last was, by uid. */
export function recordPods(cluster: TestCluster): Map<string, Pod> {
  const pods = new Map<string, Pod>();
  const record = (pod: Pod): void => void pods.set(pod.metadata.uid, pod);
  cluster.onStop(follow(cluster.client, Pods, { changed: record, deleted: record }));
  return pods;
}

/** The API server reads new policies once a second. Call this before a manager runs. */
export async function awaitJobPolicies(cluster: TestCluster, arena: Arena): Promise<void> {
  const { metadata } = await cluster.client.create(
    Jobs,
    jobIn(arena, { name: 'probe', spec: { suspend: true } }),
  );
  const labels = `--labels=batch.kubernetes.io/controller-uid=${metadata.uid}`;
  const probe = ['run', 'probe', '--namespace', arena.namespace, '--image=none', labels, '--dry-run=server'];
  await eventually(() => expect(cluster.kubectl(probe)).rejects.toThrow('until Tutti has made it a gang'));
  await cluster.client.delete(Jobs, metadata);
}

export function uidsOf(pods: readonly Pod[]): string[] {
  return pods.map(({ metadata }) => metadata.uid).sort();
}

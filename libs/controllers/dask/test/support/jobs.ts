import { type Pod, Pods } from '@tutti/kube';
import { isPodReady } from '@tutti/runtime';
import { eventually, SimulatedDask, startTestCluster, type TestCluster, type Workload } from '@tutti/testing';
import { type DaskJob, DaskJobs, OfficialClusters } from '../../src/apis/official/kinds.ts';
import { hasImage } from './fixture.ts';
import { podOf, Site, specOf } from './official.ts';

export type Spec = NonNullable<DaskJob['spec']>;

export const dask = new SimulatedDask();
export const starts = new Map<string | undefined, number>();
const failing: Workload = {
  matches: hasImage('job:failing'),
  start: ({ metadata: { namespace } }, handle) => {
    starts.set(namespace, (starts.get(namespace) ?? 0) + 1);
    handle.exit(3);
    return () => undefined;
  },
};
export let cluster: TestCluster;

/** Starts `cluster`, with no manager, for the tests of one file. */
export function useCluster(controllers = ['dask']): void {
  beforeAll(async () => {
    cluster = await startTestCluster({ controllers, workloads: [failing, dask] });
  });
  afterAll(() => cluster.stop());
}

export const failingJob = (restartPolicy?: string): Spec['job'] => ({
  spec: { ...podOf('job', { image: 'job:failing' }), restartPolicy },
});
export const read = ({ key }: Site) => cluster.client.get(DaskJobs, key);
export const edit = ({ key }: Site, spec: object) => cluster.client.patch(DaskJobs, key, { spec });

export async function submit(spec: Partial<Spec> = {}, given?: Site): Promise<Site> {
  const site = given ?? (await Site.inNewNamespace(cluster));
  await cluster.client.create(DaskJobs, {
    metadata: { ...site.key, labels: { team: 'a' } },
    spec: { job: { spec: podOf('job') }, cluster: { spec: specOf(1) }, ...spec },
  });
  return site;
}

export async function runnerOf(site: Site): Promise<Pod> {
  await site.reaches(DaskJobs, site.name, 'Running');
  const [runner] = (await site.pods('job-runner')).filter(isPodReady);
  return runner!;
}

/** Waits for the end and for the clean-up, and returns the condition's message. */
export async function ends(
  site: Site,
  type: 'Complete' | 'Failed',
  reason: string,
): Promise<string | undefined> {
  const { status, message } = await site.reaches(DaskJobs, site.name, reason, type);
  expect(status).toBe('True');
  expect((await read(site)).status).toMatchObject({
    jobStatus: type === 'Complete' ? 'Successful' : 'Failed',
    endTime: expect.stringMatching(/:\d\dZ$/) as string,
  });
  await site.isGone(OfficialClusters, site.name);
  await eventually(async () =>
    expect([...(await site.pods('worker')), ...(await site.pods('scheduler'))]).toEqual([]),
  );
  return message;
}

export const GATE = { name: 'tutti.operator/dask-scheduler' };

/** Waits until the status names a gated pod, and returns it. */
export function gatedRunnerOf(site: Site): Promise<Pod> {
  return eventually(async () => {
    const { status } = await read(site);
    expect(status).toMatchObject({ jobStatus: 'ClusterCreated', runnerGated: true });
    const runner = await cluster.client.get(Pods, site.at(status!.jobRunnerPodName!));
    expect(runner.spec.schedulingGates).toContainEqual(GATE);
    expect(runner.metadata.finalizers).toBeUndefined();
    return runner;
  });
}

/** Submits a job whose scheduler is not Ready until `becomeReady` is called. */
export async function submitWaiting(spec?: Partial<Spec>) {
  const site = await Site.inNewNamespace(cluster);
  const becomeReady = cluster.nodes.keepUnready(site.hasRole('scheduler'));
  await submit(spec, site);
  return { site, becomeReady, gated: await gatedRunnerOf(site) };
}

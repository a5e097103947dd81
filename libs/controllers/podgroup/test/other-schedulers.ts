import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { isDeleting, type Pod, Pods, resourcePath } from '@tutti/kube';
import { follow, isolatedEnvironment, type TestCluster } from '@tutti/testing';
import { CURRENT } from '../src/apis.ts';
import type { Arena } from './arena.ts';

export const COSCHEDULER = 'scheduler-plugins-scheduler';

/** A second real kube-scheduler, for the pods with this `schedulerName`. */
export function startScheduler({ plane }: TestCluster, schedulerName: string): void {
  const path = join(plane.sandbox.folder, `${schedulerName}.json`);
  const configuration = {
    apiVersion: 'kubescheduler.config.k8s.io/v1',
    kind: 'KubeSchedulerConfiguration',
    clientConnection: { kubeconfig: plane.writeKubeconfig(plane.access('scheduler')) },
    leaderElection: { leaderElect: false },
    profiles: [{ schedulerName }],
  };
  writeFileSync(path, JSON.stringify(configuration));
  plane.sandbox.spawn(plane.binaries['kube-scheduler'], [`--config=${path}`, '--secure-port=0'], {
    env: isolatedEnvironment(plane.state, plane.kubeconfig),
  });
}

export async function bind({ client }: TestCluster, { metadata }: Pod, node: string): Promise<void> {
  const body = {
    apiVersion: 'v1',
    kind: 'Binding',
    metadata: { name: metadata.name },
    target: { name: node },
  };
  await client.request({ method: 'POST', path: `${resourcePath(Pods, metadata)}/binding`, body });
}

/**
 * A stand-in for the coscheduling plug-in, which no package source here has. Like the plug-in, it binds no member of a
 * group until `minMember` of them have no gate. It has one node, and does not check its room.
 */
export function startCoscheduler(cluster: TestCluster, arena: Arena, node: string): void {
  const schedule = async (group: string): Promise<void> => {
    const { minMember = 1 } = (await arena.read(group)).spec ?? {};
    const ungated = (await arena.pods(group)).filter(
      (pod) => !isDeleting(pod) && !pod.spec.schedulingGates?.length,
    );
    if (ungated.length < minMember) return;
    for (const pod of ungated) if (!pod.spec.nodeName) await bind(cluster, pod, node);
  };
  let work = Promise.resolve();
  const changed = ({ metadata, spec }: Pod): void => {
    const group = metadata.labels?.[CURRENT.label];
    if (group && spec.schedulerName === COSCHEDULER) work = work.then(() => schedule(group));
  };
  const stop = follow(cluster.client, Pods, { changed }, { namespace: arena.namespace });
  cluster.onStop(() => stop().then(() => work));
}

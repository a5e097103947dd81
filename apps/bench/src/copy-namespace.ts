import { createHash } from 'node:crypto';
import { Etcd } from '@tutti/testing';
import { PodWatch } from './pod-watch.ts';
import type { Rig } from './rig.ts';
import { inParallel } from './workloads.ts';

/** A uid is stored as text, in protobuf as in JSON. */
const UID = /[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}/g;

/**
 * Copies what a namespace holds, but for its Events, into new namespaces, each with uids of its own. Writing to etcd
 * takes a fraction of the time that the API server would. Names and uids keep their lengths, so protobuf stays valid.
 */
export async function copyNamespace(rig: Rig, source: string, copies: number): Promise<void> {
  const etcd = new Etcd(rig.cluster.plane.state);
  const keys = (await etcd.keys('/registry/')).filter(
    (key) => key.includes(`/${source}/`) && !key.startsWith('/registry/events/'),
  );
  const entries: { key: string; value: string }[] = [];
  await inParallel(keys, async (key) =>
    entries.push({ key, value: (await etcd.get(key)).toString('latin1') }),
  );
  const pods = entries.filter(({ key }) => key.startsWith('/registry/pods/')).length;
  for (let copy = 0; copy < copies; copy++) {
    const target = await rig.createNamespace();
    if (target.length !== source.length) throw new Error(`${target} is not as long a name as ${source}`);
    const renew = (uid: string): string =>
      createHash('sha256')
        .update(target + uid)
        .digest('hex')
        .replace(/^(.{8})(.{4})(.{4})(.{4})(.{12}).*/, '$1-$2-$3-$4-$5');
    const watch = await PodWatch.open(rig.client, target);
    await inParallel(entries, ({ key, value }) =>
      etcd.put(
        key.replace(source, target),
        Buffer.from(value.replaceAll(source, target).replace(UID, renew), 'latin1'),
      ),
    );
    // So that the API server's cache does not fall behind.
    await watch.reaches(pods);
    watch.close();
  }
}

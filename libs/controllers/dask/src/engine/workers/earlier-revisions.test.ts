import type { Pod } from '@tutti/kube';
import { type MetadataPatch, type ReconcileContext, REVISION_KEY } from '@tutti/runtime';
import type { Template } from '../model.ts';
import { BASELINE_KEY, WantedMetadata } from '../wanted-metadata.ts';
import { EarlierRevisions } from './earlier-revisions.ts';

function revisionsOf(pods: Pod[], revision: string, team: string): EarlierRevisions {
  const template: Template = {
    pod: { metadata: { labels: { team } }, spec: { containers: [] } },
    revision,
    releasedRevision: () => `${revision}-${team}`,
  };
  return new EarlierRevisions(template, new WantedMetadata({ labels: {} }, template), () => pods);
}

const podsAt = (revision: string, count: number): Pod[] =>
  Array.from(
    { length: count },
    (_, index) =>
      ({ metadata: { name: `${index}`, labels: { [REVISION_KEY]: revision } } }) as unknown as Pod,
  );

function stamp(revisions: EarlierRevisions, pods: Pod[]): Promise<void> {
  const patch = (_: unknown, stored: Pod['metadata'], { metadata }: { metadata: MetadataPatch }) =>
    Object.assign(stored, metadata);
  return revisions.stampPods({ client: { patch } } as unknown as ReconcileContext, pods);
}

test("the release's workers stay current through a label edit that comes half way through their stamping", async () => {
  const pods = podsAt('one-a', 150);
  await stamp(revisionsOf(pods, 'one', 'a'), pods);
  expect(pods.filter(({ metadata }) => metadata.labels?.[REVISION_KEY] === 'one')).toHaveLength(100);

  const relabelled = revisionsOf(pods, 'one', 'b');
  expect(pods.filter((pod) => !relabelled.isCurrent(pod))).toEqual([]);
  const edited = revisionsOf(pods, 'two', 'a');
  expect(pods.filter((pod) => edited.isCurrent(pod))).toEqual([]);

  await stamp(relabelled, pods);
  expect(pods[149]?.metadata.labels).toEqual({ [REVISION_KEY]: 'one' });
  expect(pods[149]?.metadata.annotations?.[BASELINE_KEY]).toBe(pods[0]?.metadata.annotations?.[BASELINE_KEY]);
});

test('one that the release had yet to replace stays outdated', async () => {
  const pods = podsAt('zero-a', 1);
  await stamp(revisionsOf(pods, 'one', 'a'), pods);
  expect(revisionsOf(pods, 'one', 'a').isCurrent(pods[0]!)).toBe(false);
});

import type { Metadata } from '@tutti/runtime';
import type { Template } from './model.ts';
import { APPLIED_KEY, recordedPod, WantedMetadata } from './wanted-metadata.ts';

const role = { labels: { role: 'worker' } };

const templateOf = ({ labels, annotations }: Metadata): Template => ({
  pod: { metadata: { labels: { ...labels, ...role.labels }, annotations }, spec: { containers: [] } },
  revision: 'r',
  specLabels: ['version'],
});
const wantedOf = (metadata: Metadata) => new WantedMetadata(role, templateOf(metadata));
const podOf = (metadata: Metadata, others: object = {}): Metadata => {
  const made = recordedPod(role, templateOf(metadata)).metadata;
  return { ...made, labels: { ...made.labels, ...others } };
};

test('keys are added, changed and removed, and those of others stay', () => {
  const pod = podOf({ labels: { a: '1', constructor: '' }, annotations: { a: 'x' } }, { theirs: '1' });
  expect(wantedOf({ labels: { a: '2' }, annotations: { b: '' } }).changesTo(pod)).toEqual([
    { part: 'labels', key: 'a', value: '2' },
    { part: 'annotations', key: 'b', value: '' },
    { part: 'annotations', key: 'a', value: null },
    { part: 'labels', key: 'constructor', value: null },
  ]);
});

test('a value that somebody has changed stays until that key is edited', () => {
  const pod = podOf({ labels: { a: '1' } }, { a: 'theirs' });
  expect(wantedOf({ labels: { a: '1', b: '1' } }).changesTo(pod)).toMatchObject([{ key: 'b' }]);
  expect(wantedOf({ labels: { a: '2' } }).changesTo(pod)).toMatchObject([{ key: 'a', value: '2' }]);
});

test("what describes the pod's spec is left to its successor", () => {
  const of = (value: string) => ({
    labels: { version: value },
    annotations: { 'tutti.operator/restart': value },
  });
  expect(wantedOf(of('2')).changesTo(podOf(of('1')))).toEqual([]);
});

test('a pod with no record loses only the keys of its baseline', () => {
  const pod = { labels: { a: '1', theirs: '1' } };
  const baseline = wantedOf({ labels: { a: '1' } }).record;
  expect(wantedOf({}).changesTo(pod)).toEqual([]);
  expect(wantedOf({}).changesTo(pod, baseline)).toEqual([{ part: 'labels', key: 'a', value: null }]);
});

test("on a pod with no record, somebody's value stays until that key is edited, and a missing key is added", () => {
  const pod = { labels: { a: 'theirs' } };
  const first = wantedOf({ labels: { a: '1', b: '1' } });
  expect(first.changesTo(pod, first.record)).toMatchObject([{ key: 'b' }]);
  expect(wantedOf({ labels: { a: '2' } }).changesTo(pod, first.record)).toMatchObject([{ value: '2' }]);
});

test('a change that was left out is still due, until it is reverted', () => {
  const first = { labels: { a: '1', b: '1' } };
  const wanted = wantedOf({ labels: { a: '2' } });
  const changes = wanted.changesTo(podOf(first));
  const pod = { ...podOf(first), annotations: { [APPLIED_KEY]: wanted.recordWithout(changes) } };
  expect(changes).toHaveLength(2);
  expect(wanted.changesTo(pod)).toEqual(changes);
  expect(wantedOf(first).changesTo(pod)).toEqual([]);
});

import { describe, expect, test } from '@jest/globals';
import {
  AS_WRITTEN,
  DATASOURCE,
  PASSWORD,
  RESPELT,
  specOf,
  upstreamPod,
  workerPod,
  workerTemplate,
} from '../../test/fixtures.ts';
import {
  podSpellingOf,
  type Running,
  runningOf,
  runsTemplate,
  type Template,
  templateOf,
} from './revision.ts';
import { WORKER } from './servers.ts';

/** What commit 5497f89 computes for these specs. */
const RELEASED = { revision: '2bd1d5fd89', envRevision: '312315861b' };
const RELEASED_BARE = { revision: '7c4da3d00a', envRevision: '2d6c200345' };

const templateWith = (edit: object, spelling?: string): Template =>
  templateOf(WORKER, 'w', specOf({ pod: AS_WRITTEN, ...edit }), spelling);
const base = templateWith({});
const released: Running = runningOf(workerPod({ ...base, ...RELEASED }, 'p'));
const takenOver: Running = { spec: upstreamPod('w', 'abc123', base.spec).spec, revision: RELEASED.revision };
const spelling = podSpellingOf(base, [released]);

const [init] = RESPELT.initContainers;
const withInit = (edit: object): object => ({ pod: { ...RESPELT, initContainers: [{ ...init, ...edit }] } });

describe.each([
  ["the release's pod", released],
  ["upstream's pod, labelled by the release,", takenOver],
])('%s', (_name, pod) => {
  test('is current, even with no status', () => expect(runsTemplate(base, pod)).toBe(true));

  test('stays current when the spec is respelt', () => {
    const recorded = podSpellingOf(base, [pod]);
    const respelt = templateWith({ pod: RESPELT }, recorded);
    expect(runsTemplate(respelt, pod)).toBe(true);
    expect(podSpellingOf(respelt, [pod], recorded)).toBe(recorded);
  });

  test.each([
    { version: '3.3.0' },
    { datasource: { ...DATASOURCE, password: 'other' } },
    { pod: RESPELT, datasource: { ...DATASOURCE, password: 'other' } },
    { pod: RESPELT, datasource: { ...DATASOURCE, url: 'jdbc:other' } },
    { pod: { ...RESPELT, resources: { limits: { cpu: 2, memory: '1Gi' } } } },
    { pod: { ...RESPELT, envs: RESPELT.envs.with(0, { name: 'TOKEN', value: 'other' }) } },
    { pod: { ...RESPELT, envs: RESPELT.envs.with(0, { name: 'TOKEN' }) } },
    { pod: { ...RESPELT, envs: RESPELT.envs.with(1, { name: 'EMPTY', value: 'full' }) } },
    { pod: { ...RESPELT, envs: RESPELT.envs.slice(0, 2) } },
    { pod: { ...RESPELT, volumes: undefined } },
    { pod: undefined },
  ])('is outdated by edit %#, made before or after the upgrade', (edit) => {
    for (const recorded of [undefined, spelling]) {
      const next = podSpellingOf(templateWith(edit, recorded), [pod], recorded);
      expect([recorded, next].map((each) => runsTemplate(templateWith(edit, each), pod))).toEqual([
        false,
        false,
      ]);
    }
  });
});

test.each([
  { command: ['fetch', 'other'] },
  { command: ['fetch'] },
  { command: undefined },
  { args: ['more'] },
  { image: 'tools:2' },
  { ports: [{ containerPort: 80, protocol: 'UDP' }] },
  { resources: { requests: { cpu: '200m' } } },
])("the edit %j to an init container outdates the release's pod", (edit) =>
  expect(runsTemplate(templateWith(withInit(edit), spelling), released)).toBe(false),
);

test('a spec with no pod settings may gain empty ones', () => {
  const pod = runningOf(workerPod({ ...workerTemplate(), ...RELEASED_BARE }, 'p'));
  const recorded = podSpellingOf(workerTemplate(), [pod]);
  expect(runsTemplate(templateWith({ pod: { securityContext: { sysctls: [] } } }, recorded), pod)).toBe(true);
});

test("upstream's pods, which have no digest of the variables, do not displace the spelling that the others need", () => {
  const respelt = templateWith({ pod: { ...AS_WRITTEN, envs: RESPELT.envs } }, spelling);
  expect(podSpellingOf(respelt, [takenOver, released], spelling)).toBe(spelling);
});

test('the spelling outlasts an edit that may be reverted, and goes with the last old pod', () => {
  const edited = templateWith({ version: 'typo' }, spelling);
  const fresh = runningOf(workerPod(edited, 'p'));
  expect(podSpellingOf(edited, [released, fresh], spelling)).toBe(spelling);
  expect(podSpellingOf(edited, [fresh], spelling)).toBeUndefined();
});

test('the spelling holds no text', () => {
  expect(spelling).toContain('"cpu":"1000m"');
  expect(spelling).not.toMatch(new RegExp(`token|fetch|tools|${PASSWORD}`));
});

test.each(['', '{', 'null', '{"envs":7}', '{"envs":[null]}'])('the spelling %j is replaced', (broken) => {
  expect(runsTemplate(templateWith({ version: '3.3.0' }, broken), released)).toBe(false);
  expect(
    runsTemplate(templateWith({ pod: RESPELT }, podSpellingOf(base, [released], broken)), released),
  ).toBe(true);
});

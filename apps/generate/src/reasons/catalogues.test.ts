import { join } from 'node:path';
import { beforeAll, expect, test } from '@jest/globals';
import { CONTROLLERS, REASON_CATALOGUES } from '@tutti/manager';
import { SHARED_REASONS } from '@tutti/runtime';
import { build } from 'esbuild';
import { generatedFiles } from '../files.ts';
import { entriesOf } from './catalogues.ts';
import { driftOf, driftOfRuntime } from './check.ts';
import { reasonsInProject } from './program.ts';

const root = join(import.meta.dirname, '../../../..');

/** A controller that sets a reason in each of the ways that the check has to follow. */
const FIFTH = `
import type { Node, Pod } from '@tutti/kube';
import { blockedBy, type EventRecorder, pending, Problem } from '@tutti/runtime';
class Refusal extends Problem {}
const BY_DAY: Record<string, string> = { monday: 'Late' };
const waitFor = (why: string) => pending(why, '');
function nameOf(isFull: boolean): string { return isFull ? 'Full' : (BY_DAY['monday'] ?? 'Full'); }
export function reasons(events: EventRecorder, pod: Pod, noun: 'Cat' | 'Dog') {
  events.warning(pod, \`\${noun}Lost\`, '');
  return [waitFor(nameOf(true)), new Refusal('Refused', ''), blockedBy({ reason: 'Stuck', message: '' }, 'Moving')];
}
export const fromText = (text: string) => new Problem(text.trim(), '');
export const fromNode = ({ status }: Node) => new Problem(status?.conditions?.[0]?.reason ?? 'Refused', '');
`;
const entry = (reasons, on, more) => ({ reasons, on, meaning: 'It is so.', action: 'Wait.', ...more });
const ENTRIES = [
  entry(['Full', 'Late', 'Refused'], ['Ready']),
  entry(['CatLost', 'DogLost'], ['Event'], { class: 'warning' }),
  entry(['Stuck'], ['Moving'], { class: 'warning' }),
  entry(['KubeletNotReady'], ['Ready'], { passedOnFrom: 'V1NodeCondition' }),
];
const catalogueOf = (entries, more) => ({ intro: '', groups: [{ title: 'All', entries }], ...more });
const UNTYPED = expect.stringMatching(/fifth\/src\/index.ts:12: cannot tell which reasons text.trim\(\) is/);

let findings;
// Reading the project takes the compiler some 15 s, so it is done once.
beforeAll(() => {
  findings = reasonsInProject(root, { 'libs/controllers/fifth/src/index.ts': FIFTH });
}, 300_000);

function driftOfFifth(entries, readyClasses = { progressing: ['Full', 'Late'] }, more = {}) {
  return driftOf({ name: 'fifth', readyClasses }, catalogueOf(entries, more), findings);
}

test("the runtime's catalogue matches its code", () => {
  expect(driftOfRuntime(findings)).toEqual([]);
});

test.each(Object.keys(REASON_CATALOGUES))('the catalogue of %s matches its code', (name) => {
  const controller = CONTROLLERS.find((each) => each.name === name);
  expect(driftOf(controller, REASON_CATALOGUES[name], findings)).toEqual([]);
});

test('a reason that cannot be followed to its literals fails the check', () => {
  expect(driftOfFifth(ENTRIES)).toEqual([UNTYPED]);
});

const swap = (index, changes) => ENTRIES.with(index, { ...ENTRIES[index], ...changes });

test.each([
  ['a reason with no entry', [swap(1, { reasons: ['CatLost'] })], /index.ts:9: DogLost has no entry/],
  ['an entry that no code sets', [[...ENTRIES, entry(['Gone'], ['Ready'])]], /no code sets Gone/],
  ["an unlisted copy of Kubernetes' reason", [ENTRIES.slice(0, 3)], /copied from V1NodeCondition/],
  ['an entry on the wrong condition', [swap(2, { on: ['Event'] })], /Stuck is set on Moving/],
  ['an Event with no class', [swap(1, { class: undefined })], /CatLost, DogLost must have a class/],
  [
    'a Problem that is classed as progressing',
    [ENTRIES, { progressing: ['Full', 'Late', 'Refused'] }],
    /Refused is set with Problem, which contradicts its class progressing/,
  ],
  [
    'a pending reason that is left blocked',
    [ENTRIES, { progressing: ['Late'] }],
    /Full is set with pending, which contradicts its class blocked/,
  ],
  ['a class for no reason', [ENTRIES, { progressing: ['Full', 'Late', 'Gone'] }], /readyClasses lists Gone/],
  ['a needless exception', [ENTRIES, undefined, { neverShown: ['Gone'] }], /neverShown lists Gone/],
])('%s fails the check', (_title, inputs, message) => {
  const drift = driftOfFifth(...inputs).filter((each) => !UNTYPED.asymmetricMatch(each));
  expect(new Set(drift.map((each) => message.test(each)))).toEqual(new Set([true]));
});

test('a fifth controller gets a page of reasons, with the shared ones, only if it has a catalogue', () => {
  const controllers = [{ ...CONTROLLERS[1], name: 'fifth', readyClasses: { progressing: ['Full'] } }];
  const path = 'docs/reference/fifth-reasons.md';
  expect(generatedFiles(controllers).has(path)).toBe(false);
  const catalogue = catalogueOf([entry(['Full'], ['Ready', 'Event'])], { neverShown: ['Relocated'] });
  const text = generatedFiles(controllers, { fifth: catalogue }).get(path);
  expect(text).toContain('| `Full` | progressing | `Ready`, Event | It is so. | Wait. |');
  expect(text).toContain('| `QuotaExceeded` | blocked |');
  expect(text).not.toContain('Relocated');
});

test("no catalogue's text is in the manager's bundle", async () => {
  const { outputFiles } = await build({
    entryPoints: [join(root, 'apps/manager/src/main.ts')],
    ...{ bundle: true, platform: 'node', format: 'esm', write: false },
  });
  const [{ text }] = outputFiles;
  const groups = [...SHARED_REASONS, ...Object.values(REASON_CATALOGUES).flatMap((each) => each.groups)];
  // The classes are there, so this is the right bundle.
  expect(text).toContain('MastersNotReady');
  expect(entriesOf(groups).filter(({ meaning }) => text.includes(meaning))).toEqual([]);
});

import type { Container, PodSpec } from '@tutti/kube';
import { Problem } from '@tutti/runtime';
import { groupOf, hooked, templateWith } from '../../../test/support/in-pod.ts';
import { hasPreStopHook } from './pre-stop.ts';

const specOf = (container: Partial<Container>, spec?: Partial<PodSpec>) =>
  hooked(groupOf(templateWith(container, spec))).pod.spec;
const commandOf = ({ containers }: PodSpec) => containers[0]!.lifecycle!.preStop!.exec!.command!;

test.each([
  [undefined, 300, 240],
  [30, 30, 24],
  [5, 5, 2],
  [3600, 3600, 3540],
])('a grace period of %s becomes %d s, of which tasks get %d', (given, grace, seconds) => {
  const spec = specOf({}, { terminationGracePeriodSeconds: given });
  expect(spec.terminationGracePeriodSeconds).toBe(grace);
  expect(JSON.parse(commandOf(spec)[4]!)).toMatchObject({ seconds });
});

test('the hook changes no revision, and only it counts as one', () => {
  const plain = templateWith({ lifecycle: { preStop: { exec: { command: ['true'] } } } });
  const template = hooked(groupOf(plain));
  expect(template.revision).toBe(plain.revision);
  expect([hasPreStopHook(plain.pod), hasPreStopHook(template.pod)]).toEqual([false, true]);
});

test('each container that runs a worker gets it, and no sidecar', () => {
  const containers = [
    { name: 'gpu', command: ['dask-cuda-worker'] },
    { name: 'proxy', args: ['envoy'] },
  ];
  const spec = specOf({ args: ['./start.sh'] }, { containers });
  expect(spec.containers.map(({ lifecycle }) => lifecycle !== undefined)).toEqual([true, true, false]);
});

test("a user's postStart stays, and their preStop is passed on word for word", () => {
  const postStart = { exec: { command: ['warm-up'] } };
  const spec = specOf({ lifecycle: { postStart, preStop: { exec: { command: ['flush', 'a b', ''] } } } });
  expect(spec.containers[0]?.lifecycle?.postStart).toEqual(postStart);
  expect(commandOf(spec).slice(5)).toEqual(['flush', 'a b', '']);
});

test('a container never has two handlers, which the API server would refuse', () => {
  for (const preStop of [{ sleep: { seconds: 1 } }, { httpGet: { port: 80 } }])
    expect(Object.keys(specOf({ lifecycle: { preStop } }).containers[0]!.lifecycle!.preStop!)).toEqual([
      'exec',
    ]);
});

test('retireOnDrain: false leaves the template alone, and a problem stays one', () => {
  const [template, problem] = [templateWith({}), new Problem('InvalidSpec', 'No container')];
  expect(hooked(groupOf(template, { retireOnDrain: false }))).toBe(template);
  expect(hooked(groupOf(problem))).toBe(problem);
});

test('it stays small, since every worker pod carries it', () => {
  expect(commandOf(specOf({})).join('').length).toBeLessThan(6 * 1024);
});

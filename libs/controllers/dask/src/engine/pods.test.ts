import { hasWorkerExited } from './pods.ts';

test.each([
  [{ terminated: { exitCode: 0 } }, 'OnFailure', true],
  [{ terminated: { exitCode: 0 } }, 'Always', false],
  [{ terminated: { exitCode: 1 } }, 'OnFailure', false],
  [{ running: {} }, 'OnFailure', false],
])('whether a worker in the state %j, restarted %s, is gone for good', (state, restartPolicy, expected) => {
  const containerStatuses = [
    { name: 'sidecar', state: { running: {} } },
    { name: 'worker', state },
  ];
  const pod = { spec: { restartPolicy }, status: { phase: 'Running', containerStatuses } };
  expect(hasWorkerExited(pod, 'worker')).toBe(expected);
});

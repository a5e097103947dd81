import { endedWithItsWorker } from './pods.ts';

test.each([
  [{ terminated: { exitCode: 0 } }, 'Succeeded'],
  [{ terminated: { exitCode: 1 } }, 'Running'],
  [{ running: {} }, 'Running'],
])('beside a running sidecar, a worker in the state %j makes its pod %s', (state, phase) => {
  const containerStatuses = [
    { name: 'sidecar', state: { running: {} } },
    { name: 'worker', state },
  ];
  const pod = { spec: { restartPolicy: 'OnFailure' }, status: { phase: 'Running', containerStatuses } };
  expect(endedWithItsWorker(pod, 'worker').status.phase).toBe(phase);
});

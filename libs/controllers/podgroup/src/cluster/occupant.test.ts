import { expect, test } from '@jest/globals';
import { OCCUPANT_FIELDS, occupantOf, pendingPodOf } from './occupant.ts';

/** Notes each field that is read, set or not, and that the mask lacks. */
function watched(value, mask, path, unlisted) {
  if (mask === true || typeof value !== 'object') return value;
  if (Array.isArray(value)) return value.map((item) => watched(item, mask, path, unlisted));
  return new Proxy(value, {
    get: (target, key: string) => {
      if (key in mask) return watched(target[key], mask[key], `${path}.${key}`, unlisted);
      unlisted.add(`${path}.${key}`);
      return target[key];
    },
  });
}

function unlistedReads(fields) {
  const resources = { requests: { cpu: '1' } };
  const container = { name: 'a', resources, restartPolicy: 'Always', ports: [{ containerPort: 80 }] };
  const term = { topologyKey: 'zone', labelSelector: {} };
  const spec = {
    affinity: { podAntiAffinity: { requiredDuringSchedulingIgnoredDuringExecution: [term] } },
    containers: [container],
    initContainers: [{ ...container, name: 'b' }],
    resources,
    volumes: [{ name: 'a' }],
  };
  const status = {
    nominatedNodeName: 'n',
    conditions: [{ type: 'PodScheduled', status: 'False' }, { type: 'PodResizePending' }],
    containerStatuses: [{ name: 'a', resources }],
    initContainerStatuses: [{ name: 'b', resources }],
  };
  const unlisted = new Set();
  for (const nodeName of ['n', undefined]) {
    const pod = { metadata: { name: 'a' }, spec: { ...spec, nodeName }, status };
    for (const summarize of [occupantOf, pendingPodOf])
      summarize(watched(pod, { ...fields, metadata: true }, 'pod', unlisted));
  }
  return [...unlisted];
}

test('the tally reads no field of a foreign pod that is left undecoded', () => {
  expect(unlistedReads(OCCUPANT_FIELDS)).toEqual([]);
  const spec = { ...OCCUPANT_FIELDS.spec };
  delete spec.overhead;
  expect(unlistedReads({ ...OCCUPANT_FIELDS, spec })).toEqual(['pod.spec.overhead']);
});

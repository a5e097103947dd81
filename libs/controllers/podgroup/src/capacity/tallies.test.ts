import type { Pod } from '@tutti/kube';
import fc from 'fast-check';
import { UsageTally } from './tallies.ts';

const pods = fc.record({
  node: fc.constantFrom('n', 'm', undefined),
  cpu: fc.nat(2),
  phase: fc.constantFrom('Running', 'Failed'),
  inGang: fc.boolean(),
});

test('after any history, the tally holds the sums of the pods that are bound and have not ended', () => {
  fc.assert(
    fc.property(
      fc.array(fc.tuple(fc.constantFrom(...'abcd'), fc.option(pods, { nil: undefined })), { maxLength: 30 }),
      (history) => {
        const tally = new UsageTally();
        for (const [key, pod] of history) {
          const labels = pod?.inGang ? { 'scheduling.x-k8s.io/pod-group': 'g' } : {};
          const containers = [{ resources: { requests: { cpu: pod?.cpu } } }];
          tally.put(
            key,
            pod &&
              ({
                metadata: { labels },
                spec: { nodeName: pod.node, containers },
                status: { phase: pod.phase },
              } as unknown as Pod),
          );
        }
        const counted = [...new Map(history)].filter(([, pod]) => pod?.node && pod.phase === 'Running');
        expect([...tally.keys()].sort()).toEqual(counted.map(([key]) => key).sort());
        for (const inGang of [true, false]) {
          const here = counted.flatMap(([, pod]) =>
            pod!.node === 'n' && pod!.inGang === inGang ? pod! : [],
          );
          const { cpu = 0, pods = 0 } = tally.of('n')?.[inGang ? 'gangs' : 'others'] ?? {};
          expect([cpu, pods]).toEqual([here.reduce((sum, pod) => sum + pod.cpu * 1000, 0), here.length]);
        }
      },
    ),
    { seed: 1 },
  );
});

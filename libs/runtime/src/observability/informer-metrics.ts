import { type KubeObject, resourceName } from '@tutti/kube';
import type { Informer } from '../cache/informer.ts';
import type { Metrics } from './metrics.ts';

type Observed = Pick<Informer<KubeObject>, 'resource' | 'size'> & {
  reflectors: ReadonlyMap<
    string,
    { lastContact: number; failure?: string; forbidden: boolean; unserved: boolean }
  >;
};

/** Reports this replica's caches. A standby does too, since it takes over with them. */
export function reportInformers(informers: () => readonly Observed[], metrics: Metrics): void {
  const sizes = metrics.gauge('tutti_informer_objects', 'Objects in a cache.', ['resource']);
  const staleness = metrics.gauge(
    'tutti_informer_staleness_seconds',
    'Time since the API server last showed a cache to be current.',
    ['resource'],
  );
  const failing = metrics.gauge('tutti_informer_failing', '1 while a cache cannot list or watch, else 0.', [
    'resource',
  ]);
  metrics.onScrape(() => {
    for (const gauge of [sizes, staleness, failing]) gauge.reset();
    for (const { resource, size, reflectors } of informers()) {
      const scopes = [...reflectors.values()];
      // A kind that is not in use, or not served, has no cache that could be stale.
      if (scopes.every(({ unserved, failure }) => unserved && failure === undefined)) continue;
      const labels = { resource: resourceName(resource) };
      // A forbidden namespace has a metric of its own, and must not hide how the others fare.
      const allowed = [...reflectors].filter(
        ([namespace, { forbidden, unserved }]) => !(namespace && forbidden) && !unserved,
      );
      const now = performance.now();
      const oldest = Math.min(now, ...allowed.map(([, { lastContact }]) => lastContact));
      sizes.set(labels, size);
      staleness.set(labels, Math.round(now - oldest) / 1000);
      failing.set(labels, Number(scopes.some(({ failure }) => failure !== undefined)));
    }
  });
}

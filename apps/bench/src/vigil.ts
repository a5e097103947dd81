import { type KubeClient, type Lease, Leases, sleep } from '@tutti/kube';
import { type Manager, RELEASE, RELEASE_NAMESPACE } from '@tutti/testing';

/** One and a half times the lease's retry period, and the kubelet's default timeout for a probe. */
export const [RENEWAL_GAP_MS, PROBE_MS] = [3000, 1000];
const PROBE_EVERY_MS = 500;
const PROBE_TIMEOUT_MS = 10_000;

/** Keeps the worst that any manager's lease renewals and /healthz answers were, through all scenarios. */
export class Vigil {
  longestRenewalGapMs = 0;
  slowestProbeMs = 0;
  private last: Lease['spec'];
  private readonly stopped = new AbortController();

  constructor(private readonly client: KubeClient) {}

  /** Returns the function to call before the manager is stopped. */
  async probe(manager: Manager): Promise<() => void> {
    const url = `${await manager.url('health')}/healthz`;
    const done = new AbortController();
    const signal = AbortSignal.any([done.signal, this.stopped.signal]);
    const probeOnce = async (): Promise<void> => {
      const start = performance.now();
      const ok = await fetch(url, { signal: AbortSignal.timeout(PROBE_TIMEOUT_MS) }).then(
        async (answer) => (await answer.text()) !== '' && answer.ok,
        () => false,
      );
      const answeredMs = performance.now() - start;
      const lease = await this.client
        .find(Leases, { namespace: RELEASE_NAMESPACE, name: RELEASE })
        .catch(() => undefined);
      if (signal.aborted) return;
      this.slowestProbeMs = Math.max(this.slowestProbeMs, ok ? answeredMs : Infinity);
      if (lease) this.note(lease.spec);
    };
    void (async () => {
      while (!signal.aborted) await Promise.all([probeOnce(), sleep(PROBE_EVERY_MS)]);
    })();
    return () => done.abort();
  }

  stop(): void {
    this.stopped.abort();
  }

  private note(spec: Lease['spec']): void {
    if (spec?.holderIdentity && spec.holderIdentity === this.last?.holderIdentity) {
      const gap = Date.parse(spec.renewTime ?? '') - Date.parse(this.last.renewTime ?? '');
      this.longestRenewalGapMs = Math.max(this.longestRenewalGapMs, gap);
    }
    this.last = spec;
  }
}

import { Metrics, type ObjectGauge } from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';

const OUTCOMES = ['retired', 'forced', 'interrupted', 'cancelled'] as const;

/** How the removal of a chosen worker pod ended. */
export type Outcome = (typeof OUTCOMES)[number];

export interface WorkerCounts {
  wanted: number;
  ready: number;
  retiring: number;
}

/** The gauges of a kind that has Dask workers, whichever API it belongs to. */
export function workerGauges<T>(countsOf: (object: T) => WorkerCounts): ObjectGauge<T>[] {
  const gauge = (count: keyof WorkerCounts, help: string): ObjectGauge<T> => ({
    name: `tutti_dask_workers_${count}`,
    help,
    value: (object) => countsOf(object)[count],
  });
  return [
    gauge('wanted', 'Dask worker pods that the spec asks for.'),
    gauge('ready', 'Dask worker pods that are Ready.'),
    gauge('retiring', 'Dask worker pods that are chosen for removal.'),
  ];
}

@injectable()
export class RetirementMetrics {
  private readonly retirements;

  constructor(@inject(Metrics) metrics: Metrics) {
    this.retirements = metrics.counter(
      'tutti_dask_retirements_total',
      'Dask worker pods that were chosen for removal, by how that ended.',
      ['outcome'],
    );
    metrics.onLead(() => OUTCOMES.forEach((outcome) => this.count(outcome, 0)));
  }

  /** Call it after the write that ends the retirement, which can succeed only once. */
  count(outcome: Outcome, pods = 1): void {
    this.retirements.inc({ outcome }, pods);
  }
}

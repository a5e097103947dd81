import { type Node, Nodes } from '@tutti/kube';
import { type Cache, cacheOf, type KindMetrics, measures, Metrics } from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { phase } from './api/common.ts';
import { type Group, type NodeRecord, RuntimeTaskGroups } from './api/group.ts';
import { Operations } from './api/operation.ts';
import { RuntimeTasks } from './api/task.ts';
import { expiriesOf } from './certificates.ts';
import { phaseOf } from './phase.ts';

/** Each is Ready only at its end. These reasons mean that it is at work, which may take hours. */
const UNDER_WAY = ['Running', 'WaitingForHealth', 'Draining'];

const phasing = {
  phases: phase.options,
  phaseOf,
  isUnreadyByDesign: (reason: string) => UNDER_WAY.includes(reason),
};

const END_STATES = ['Succeeded', 'Failed', 'Lost'];

export const kindMetrics: KindMetrics[] = [
  measures(Operations, phasing),
  measures(RuntimeTasks, phasing),
  measures<Group>(RuntimeTaskGroups, {
    ...phasing,
    gauges: [
      {
        name: 'tutti_runtimetaskgroup_failed_tasks',
        help: 'Tasks of the group that have failed and are not being recovered.',
        value: ({ status }) => status?.failedNodes ?? 0,
      },
    ],
  }),
];

/** The end states that this change of a group's progress puts on record. */
export function newResults(before: readonly NodeRecord[] = [], after: readonly NodeRecord[] = []): string[] {
  const earlier = new Map<string, NodeRecord['state']>();
  for (const { node, state } of before) if (state !== 'Waiting') earlier.set(node, state);
  // A task that is adopted with its result was counted by the group that ran it.
  return after
    .filter(({ node, state }) => (earlier.get(node) ?? state) !== state && END_STATES.includes(state))
    .map(({ state }) => state);
}

/** Each scrape starts afresh, so a deleted node leaves no series. */
function reportExpiries(metrics: Metrics, nodes: Cache<Node>): void {
  const gauge = metrics.gauge(
    'tutti_runtimetaskgroup_certificate_expiry_timestamp_seconds',
    'When a certificate expires, as the last check of its node saw it.',
    ['node', 'certificate'],
  );
  metrics.onScrape(() => {
    gauge.reset();
    if (!metrics.isLeading) return;
    for (const node of nodes.list())
      for (const [certificate, expiry] of Object.entries(expiriesOf(node)?.expiries ?? {}))
        gauge.set({ node: node.metadata.name, certificate }, Date.parse(expiry) / 1000);
  });
}

@injectable()
export class TaskMetrics {
  private readonly results;

  constructor(@inject(Metrics) metrics: Metrics, @inject(cacheOf(Nodes)) nodes: Cache<Node>) {
    reportExpiries(metrics, nodes);
    this.results = metrics.counter(
      'tutti_runtimetaskgroup_task_results_total',
      'Node tasks that ended, by result.',
      ['result'],
    );
    metrics.onLead(() => END_STATES.forEach((state) => this.count(state, 0)));
  }

  /** Call it with a status write that has succeeded, which each change does only once. */
  observe(before: Group, after: Group): void {
    for (const state of newResults(before.status?.progress, after.status?.progress)) this.count(state, 1);
  }

  private count(state: string, tasks: number): void {
    this.results.inc({ result: state.toLowerCase() }, tasks);
  }
}

import {
  type Change,
  listOf,
  type ObjectPlan,
  type Restart,
  type TakeoverPlan,
  type Verdict,
  VERDICTS,
} from '@tutti/runtime';
import { formatTable, oneLine } from '../output.ts';
import type { Step } from './steps.ts';

const RESULTS: Record<Verdict, string> = {
  restart: 'would restart pods',
  invalid: 'invalid',
  unknown: 'cannot be predicted',
  blocked: 'blocked',
  change: 'would change',
  unchanged: 'adopted unchanged',
};

const LIMITS =
  'The plan shows the first moments of the takeover, and assumes that new pods start. It cannot see what admission\n' +
  'policies or quotas would refuse, nor what a timeout would bring later.';

export function formatPlan(plan: TakeoverPlan & { steps: Step[] }): string {
  const { server, objects, crds, steps } = plan;
  const rows = objects.map((object) => [
    object.namespace ?? '',
    kindOf(object),
    object.name,
    resultOf(object),
  ]);
  return [
    `Plan for ${server}. Nothing was changed.`,
    rows.length > 0 ? formatTable([['NAMESPACE', 'KIND', 'NAME', 'RESULT'], ...rows]) : '',
    ...objects.map((object) => section(titleOf(object), detailsOf(object))),
    section(
      'CRDs that cannot be replaced',
      crds.flatMap(({ name, problem }) => (problem ? `${name}: ${problem}` : [])),
    ),
    section('Old operators', operatorLines(plan)),
    section(
      'Old webhooks',
      plan.webhooks.map(({ kind, name, operator }) => `${kind} ${name}, for the kinds of ${operator}`),
    ),
    ...steps.map(formatStep),
    steps.length === 0 ? 'No operator was found to take over from.' : '',
    objects.length > 0 ? LIMITS : '',
    summaryOf(objects),
  ]
    .filter(Boolean)
    .join('\n\n');
}

function section(title: string, lines: readonly string[]): string {
  return lines.length > 0 ? [`${title}:`, ...lines.map((line) => `  ${line}`)].map(oneLine).join('\n') : '';
}

function kindOf({ kind, apiVersion }: ObjectPlan): string {
  return [kind, ...apiVersion.split('/').slice(0, -1)].join('.');
}

function titleOf({ kind, namespace, name }: ObjectPlan): string {
  return `${kind} ${namespace ? `${namespace}/` : ''}${name}`;
}

function resultOf({ verdict, uncertainties }: ObjectPlan): string {
  return RESULTS[verdict] + (uncertainties.length > 0 && verdict !== 'unknown' ? ' (uncertain)' : '');
}

function detailsOf({
  verdict,
  cause,
  phase,
  restarts,
  changes,
  warnings,
  uncertainties,
}: ObjectPlan): string[] {
  const label = verdict === 'invalid' ? 'Invalid' : verdict === 'blocked' ? 'Blocked' : 'Would not be Ready';
  return [
    ...restarts.flatMap(restartLines),
    ...(cause ? [`${label}: ${cause.reason}: ${cause.message}`] : []),
    ...changeLines(changes),
    ...(phase ? [`Its phase would go from ${phase.from} to ${phase.to}`] : []),
    ...warnings.map((message) => `Warning: ${message}`),
    ...uncertainties.map((message) => `Uncertain: ${message}`),
  ];
}

function restartLines({ action, pods, count, reason, fields = [] }: Restart): string[] {
  const which = count === undefined ? (pods.length === 1 ? 'pod' : 'pods') : `${count} of the pods`;
  return [
    `${action === 'replace' ? 'Restart' : 'Remove'} ${which} ${listOf(pods)}`,
    `  ${reason}`,
    ...(fields.length > 0 ? [`  The new pods differ in ${listOf(fields)}`] : []),
  ];
}

/** Objects of one kind with the same change share their lines. */
function changeLines(changes: readonly Change[]): string[] {
  const groups = new Map<string, { change: Change; names: string[] }>();
  for (const change of changes) {
    const id = JSON.stringify({ ...change, name: undefined });
    const group = groups.get(id) ?? { change, names: [] };
    group.names.push(change.name ?? '');
    groups.set(id, group);
  }
  return [...groups.values()].flatMap(({ change: { action, kind, count, fields = [] }, names }) => {
    if (count !== undefined) return `Create ${count} ${count === 1 ? 'pod' : 'pods'}`;
    const verb = { create: 'Create', update: 'Change', delete: 'Delete' }[action];
    return [`${verb} ${kind} ${listOf(names)}`, ...fields.map((path) => `  ${path}`)];
  });
}

function operatorLines({ oldOperators }: TakeoverPlan): string[] {
  return oldOperators.flatMap(({ name: operator, planned, workloads, unconfirmed }) => {
    const subject = `${operator.charAt(0).toUpperCase()}${operator.slice(1)}${planned ? '' : ', which this plan leaves out'}`;
    if (workloads.length + unconfirmed.length === 0)
      return `${subject}: its CRDs are installed, but no Deployment was recognised`;
    return [...workloads, ...unconfirmed].map((workload) => {
      const { kind, namespace, name, live, helmRelease } = workload;
      const doubt = unconfirmed.includes(workload) ? ', but only its name matches' : '';
      const release = helmRelease ? `, Helm release ${helmRelease.name}` : '';
      return `${subject}: ${kind} ${namespace}/${name} is ${live ? 'running' : 'stopped'}${release}${doubt}`;
    });
  });
}

/** The words are comments, so that a step can be pasted into a shell. */
function formatStep({ title, notes, commands }: Step, index: number): string {
  return [`# ${index + 1}. ${title}`, ...notes.map((note) => `#    ${note}`), ...commands]
    .map(oneLine)
    .join('\n');
}

function summaryOf(objects: readonly ObjectPlan[]): string {
  if (objects.length === 0) return 'Summary: the selected controllers have no objects here.';
  const counts = VERDICTS.flatMap((verdict) => {
    const { length } = objects.filter((object) => object.verdict === verdict);
    return length > 0 ? `${length} ${RESULTS[verdict]}` : [];
  });
  const uncertain = objects.filter(({ uncertainties }) => uncertainties.length > 0).length;
  return `Summary: ${counts.join(', ')}.${uncertain > 0 ? ` The prediction is uncertain for ${uncertain}.` : ''}`;
}

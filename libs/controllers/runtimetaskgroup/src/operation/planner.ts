import type { Node } from '@tutti/kube';
import { byName, type Cause, claimOf, listOf, Problem, readSpec } from '@tutti/runtime';
import { type Group, RuntimeTaskGroups } from '../api/group.ts';
import type { Operation, OperationSpec, Step } from '../api/operation.ts';
import { forbiddenAmong } from '../family/commands.ts';
import { isControlPlane } from '../group/node-selection.ts';
import { type Charter, charterOf } from './blueprint.ts';
import { causes } from './causes.ts';
import { customSteps } from './custom.ts';
import { groupName, UID_LABEL } from './naming.ts';
import { signatureOf } from './signature.ts';
import { nodesOf, withSharedNodes } from './steps.ts';
import { upgradeSteps } from './upgrade.ts';

/** etcd takes 1.5 MiB by default, and the plan grows a little as it runs. */
const MAX_PLAN_BYTES = 1_000_000;

/** The cluster as an Operation finds it. */
export interface Survey {
  serverVersion?: string;
  nodes: readonly Node[];
  groups: readonly Group[];
  operations: readonly Operation[];
  allowedCommands: readonly string[];
}

/** The plan, or why the Operation is refused. */
export function draftCharter(operation: Operation, spec: OperationSpec, survey: Survey): Charter | Problem {
  const uidLabel = operation.metadata.labels?.[UID_LABEL] ?? '';
  const steps = causes.unknownZone('', spec.maintenanceWindow) ?? stepsOf(operation, spec, survey);
  if (steps instanceof Problem) return steps;
  const forbidden = forbiddenAmong(
    steps.flatMap(({ commands }) => commands),
    survey.allowedCommands,
  );
  if (forbidden) return new Problem(forbidden.reason, forbidden.message);
  const plan = withSharedNodes(steps);
  if (JSON.stringify(plan).length > MAX_PLAN_BYTES)
    return new Problem(
      'PlanTooLarge',
      'The plan does not fit into one object. Split it into several Operations',
    );
  return { plan, executionMode: spec.executionMode ?? 'Auto', uidLabel, signature: signatureOf(spec) };
}

function stepsOf(
  operation: Operation,
  spec: OperationSpec,
  { serverVersion, nodes, groups }: Survey,
): Step[] | Problem {
  const { renewCertificates, upgrade, custom, executionMode = 'Auto' } = spec;
  if (renewCertificates) {
    const names = nodes
      .filter(isControlPlane)
      .map(({ metadata }) => metadata.name)
      .sort();
    if (names.length === 0) return causes.noControlPlane();
    const commands = [{ kubeadmRenewCertificates: renewCertificates }];
    const group = groupName(operation, '01', 'renew');
    return [{ name: 'renew', order: '01', group, nodes: names, commands, state: 'Waiting' }];
  }
  if (!upgrade) return customSteps(operation, custom?.workflow ?? [], nodes);
  const earlier = groups.filter(
    (group) =>
      group.metadata.labels?.[UID_LABEL] === operation.metadata.labels?.[UID_LABEL] &&
      claimOf(operation, group, true) !== 'ignore' &&
      group.spec?.executionMode === executionMode &&
      !(readSpec(RuntimeTaskGroups, group) instanceof Problem),
  );
  return upgradeSteps({
    operation,
    upgrade,
    dryRun: executionMode === 'DryRun',
    serverVersion,
    nodes,
    earlier,
  });
}

/** The nodes that an Operation keeps others away from: all of its plan, until it has succeeded or is gone. */
function nodesHeldBy(charter: Charter | undefined): string[] {
  if (!charter || charter.executionMode === 'DryRun') return [];
  return charter.plan.flatMap((step) => nodesOf(step, charter.plan));
}

export function rivalOf(
  operation: Operation,
  charter: Charter,
  operations: readonly Operation[],
): Cause | undefined {
  const wanted = new Set(nodesHeldBy(charter));
  for (const other of [...operations].sort(byName)) {
    if (other.metadata.uid === operation.metadata.uid || other.status?.completionTime) continue;
    const shared = [...new Set(nodesHeldBy(charterOf(other)))].filter((node) => wanted.has(node));
    if (shared.length === 0) continue;
    const message = `Operation ${other.metadata.name} has ${listOf(shared)} until it has succeeded or is deleted`;
    return { reason: 'WaitingForNodes', message };
  }
  return undefined;
}

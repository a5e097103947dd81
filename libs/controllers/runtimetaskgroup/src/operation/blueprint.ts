import type { Draft } from '@tutti/kube';
import { controllerReference } from '@tutti/runtime';
import type { ExecutionMode } from '../api/common.ts';
import type { Group } from '../api/group.ts';
import type { Operation, OperationSpec, Step } from '../api/operation.ts';
import { labelValueFor, ORDER_LABEL, STEP_LABEL, UID_LABEL } from './naming.ts';
import { nodesOf } from './steps.ts';

/** On a group, which removes its own finalizer itself: it stays until its Operation has recorded its outcome. */
export const STEP_FINALIZER = 'tutti.operator/unrecorded-step';

/** What an Operation settles before it makes any group, and then keeps. */
export interface Charter {
  plan: Step[];
  executionMode: ExecutionMode;
  uidLabel: string;
  signature: string;
}

export function charterOf({ status = {} }: Operation): Charter | undefined {
  const { plan, executionMode, uidLabel, signature } = status;
  return plan && executionMode && uidLabel !== undefined && signature
    ? { plan, executionMode, uidLabel, signature }
    : undefined;
}

export function groupFor(
  operation: Operation,
  spec: OperationSpec,
  charter: Charter,
  step: Step,
): Draft<Group> {
  const { plan, executionMode, uidLabel } = charter;
  const custom = spec.custom?.workflow[plan.findIndex(({ group }) => group === step.group)];
  const identity = {
    [UID_LABEL]: uidLabel,
    [STEP_LABEL]: labelValueFor(step.name),
    [ORDER_LABEL]: labelValueFor(step.order),
  };
  const labels = { ...operation.metadata.labels, ...custom?.metadata?.labels, ...identity };
  const { labels: taskLabels, annotations } = custom?.spec.template.metadata ?? {};
  return {
    metadata: {
      name: step.group,
      labels,
      annotations: custom?.metadata?.annotations,
      ownerReferences: [controllerReference(operation)],
      finalizers: [STEP_FINALIZER],
    },
    spec: {
      executionMode,
      nodeNames: nodesOf(step, plan),
      selector: { matchLabels: identity },
      template: {
        metadata: { labels: { ...labels, ...taskLabels, ...identity }, annotations },
        spec: { commands: step.commands },
      },
      createStrategy: step.maxParallel === undefined ? 'Serial' : 'Parallel',
      maxParallel: step.maxParallel,
      maintenanceWindow: custom?.spec.maintenanceWindow,
    },
  };
}

import { isDnsSubdomain, isLabelKey, isLabelValue, type KubeObject } from '@tutti/kube';
import { Problem } from '@tutti/runtime';
import type { OperationSpec, Step } from '../api/operation.ts';
import { readSelector } from '../group/blueprint.ts';
import { selectNodes } from '../group/node-selection.ts';
import { causes } from './causes.ts';
import { groupName } from './naming.ts';

type Workflow = NonNullable<OperationSpec['custom']>['workflow'];

/** Every step is checked now, so that a fault in the last does not show only after the first has run. */
export function customSteps(
  operation: KubeObject,
  workflow: Workflow,
  nodes: readonly KubeObject[],
): Step[] | Problem {
  const steps: Step[] = [];
  for (const [index, { metadata = {}, spec }] of workflow.entries()) {
    const field = `custom.workflow[${index}]`;
    const order = String(index + 1).padStart(2, '0');
    const { name = 'custom', labels } = metadata;
    const group = metadata.name ?? groupName(operation, order, name);
    if (!isDnsSubdomain(group))
      return causes.invalidSpec(`${field}.metadata.name`, `${JSON.stringify(group)} is not a valid name`);
    if (steps.some((step) => step.group === group))
      return causes.invalidSpec(`${field}.metadata.name`, `an earlier step is named ${group} too`);
    const bad = [labels, spec.template.metadata?.labels]
      .flatMap((each) => Object.entries(each ?? {}))
      .find(([key, value]) => !isLabelKey(key) || !isLabelValue(value));
    if (bad) return causes.invalidSpec(field, `${JSON.stringify(bad.join('='))} is not a valid label`);
    const nodeSelector =
      causes.unknownZone(`${field}.spec.`, spec.maintenanceWindow) ??
      readSelector(`${field}.spec.nodeSelector`, spec.nodeSelector);
    if (nodeSelector instanceof Problem) return nodeSelector;

    const selected = selectNodes({ spec, nodeSelector }, nodes).map(({ node }) => node);
    if (selected.length === 0)
      return new Problem(
        'NoNodesSelected',
        `spec.${field} selects no node. The Operation starts when it does`,
      );
    steps.push({
      name,
      order,
      group,
      nodes: selected,
      commands: spec.template.spec.commands,
      ...(spec.createStrategy === 'Parallel' && { maxParallel: spec.maxParallel ?? selected.length }),
      state: 'Waiting',
    });
  }
  return steps;
}

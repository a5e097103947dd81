import {
  compileSelector,
  type Draft,
  isLabelKey,
  isLabelValue,
  type Labels,
  type LabelSelector,
  type Selector,
  SelectorError,
} from '@tutti/kube';
import { controllerReference, hashOf, Problem, readSpec, shorten } from '@tutti/runtime';
import { API_GROUP, type ExecutionMode } from '../api/common.ts';
import { type Group, type GroupSpec, RuntimeTaskGroups } from '../api/group.ts';
import type { Task } from '../api/task.ts';
import { FINALIZER } from '../family/finalizer.ts';
import { GROUP_ANNOTATION } from '../family/mode.ts';
import { checkSignature, withoutZeroValues } from '../family/signature.ts';

const MAX_NAME_LENGTH = 253;

/** A group's spec, checked and ready for use. */
export interface Blueprint {
  spec: GroupSpec;
  selector: Selector;
  nodeSelector: Selector;
  taskLabels: Labels;
  signature: string;
}

// Cached objects never change, and the watches ask about every group for each node and orphan.
const blueprints = new WeakMap<Group, Blueprint | Problem>();

/** A `Problem` for a spec that is invalid, or is not the one with which the group started. */
export function blueprintOf(group: Group): Blueprint | Problem {
  const blueprint = blueprints.get(group) ?? readBlueprint(group);
  blueprints.set(group, blueprint);
  return blueprint;
}

function readBlueprint(group: Group): Blueprint | Problem {
  const spec = readSpec(RuntimeTaskGroups, group);
  if (spec instanceof Problem) return spec;
  const selector = readSelector('selector', spec.selector);
  if (selector instanceof Problem) return selector;
  const nodeSelector = readSelector('nodeSelector', spec.nodeSelector);
  if (nodeSelector instanceof Problem) return nodeSelector;

  const signature = signatureOf(spec, selector, nodeSelector);
  const taskLabels = taskLabelsOf(group, spec);
  return (
    checkSignature(group.status?.signature, signature) ??
    checkLabels(selector, taskLabels) ?? { spec, selector, nodeSelector, taskLabels, signature }
  );
}

function invalid(field: string, fault: string): Problem {
  return new Problem('InvalidSpec', `spec.${field}: ${fault}`, { terminal: true });
}

export function readSelector(field: string, selector: LabelSelector | undefined): Selector | Problem {
  try {
    return compileSelector(selector);
  } catch (error) {
    if (error instanceof SelectorError) return invalid(field, error.message);
    throw error;
  }
}

function checkLabels(selector: Selector, labels: Labels): Problem | undefined {
  if (selector.isEmpty) return invalid('selector', 'it must not be empty');
  if (!selector.matches(labels)) return invalid('selector', 'it does not match the labels of the template');
  const bad = Object.entries(labels).find(([key, value]) => !isLabelKey(key) || !isLabelValue(value));
  return bad && invalid('template.metadata.labels', `${JSON.stringify(bad.join('='))} is not a valid label`);
}

/** Running groups hold this digest: for a given spec, it must never change. */
function signatureOf(spec: GroupSpec, selector: Selector, nodeSelector: Selector): string {
  const { nodeNames, nodeFilter, createStrategy, maxParallel, template } = spec;
  return hashOf({
    selector: selector.text,
    nodeSelector: nodeSelector.text,
    nodeNames,
    nodeFilter,
    createStrategy,
    maxParallel,
    labels: template.metadata?.labels ?? {},
    annotations: template.metadata?.annotations ?? {},
    commands: withoutZeroValues(template.spec.commands),
  });
}

function taskLabelsOf({ metadata: { labels = {} } }: Group, { template }: GroupSpec): Labels {
  const fromTemplate = template.metadata?.labels ?? {};
  // Upstream's schema dropped the template's labels from every group that it stored.
  if (Object.keys(fromTemplate).length === 0) return labels;
  const fromOperation = Object.entries(labels).filter(([key]) => key.startsWith(`${API_GROUP}/`));
  return { ...Object.fromEntries(fromOperation), ...fromTemplate };
}

export function taskName(group: Group, node: string): string {
  return shorten(`${group.metadata.name}-${node}`, MAX_NAME_LENGTH);
}

export function taskFor(group: Group, blueprint: Blueprint, mode: ExecutionMode, node: string): Draft<Task> {
  const { metadata, spec } = blueprint.spec.template;
  return {
    metadata: {
      name: taskName(group, node),
      labels: blueprint.taskLabels,
      annotations: { ...metadata?.annotations, [GROUP_ANNOTATION]: group.metadata.name },
      ownerReferences: [controllerReference(group)],
      finalizers: [FINALIZER],
    },
    spec: { nodeName: node, commands: spec.commands, executionMode: mode },
  };
}

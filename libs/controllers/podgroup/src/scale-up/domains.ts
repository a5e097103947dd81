// An autoscaler puts the first pod of a gang with a required topology wherever it fits, and then grows that domain or
// nothing. So a gang that gets nowhere asks again for a new domain, and then for each one that exists.
import { isLabelValue } from '@tutti/kube';
import { parseJsonAs } from '@tutti/runtime';
import * as z from 'zod';
import { labelOf } from '../cluster/labels.ts';
import { HOSTNAME, type NodeInfo } from '../cluster/nodes.ts';
import { allows, constraintsOf } from '../placement/node-constraints.ts';
import type { Candidate } from '../queue/verdict.ts';

/** Holds the choice, on what was made for it. */
export const DOMAIN_ANNOTATION = 'tutti.operator/scale-up-domain';

const choiceSchema = z.object({
  operator: z.enum(['In', 'NotIn']),
  values: z.array(z.string().refine(isLabelValue)).min(1),
});

/** For the values of the gang's topology label. With none, any will do. */
export type DomainChoice = z.infer<typeof choiceSchema>;

export function readDomainChoice(annotation: string | undefined): DomainChoice | undefined {
  return parseJsonAs(choiceSchema, annotation);
}

export function domainAnnotations(choice: DomainChoice | undefined): Record<string, string> {
  return choice ? { [DOMAIN_ANNOTATION]: JSON.stringify(choice) } : {};
}

/** The label, if the gang must keep to one of its values and none is settled yet. */
export function openTopologyOf({ topology, bound }: Candidate): string | undefined {
  return topology?.required && topology.key !== HOSTNAME && bound.length === 0 ? topology.key : undefined;
}

export function nextDomainChoice(
  gang: Candidate,
  nodes: Iterable<NodeInfo>,
  current: DomainChoice | undefined,
): DomainChoice | undefined {
  const [key, member] = [openTopologyOf(gang), gang.members[0]];
  if (key === undefined || !member) return undefined;
  const constraints = constraintsOf(member.spec);
  const usable = [...nodes].filter((node) => allows(node, constraints));
  const values = [...new Set(usable.flatMap((node) => labelOf(node, key) ?? []))].sort();
  if (!current) return values.length > 0 ? { operator: 'NotIn', values } : undefined;
  const next = values.find((value) => current.operator === 'NotIn' || value > (current.values[0] ?? ''));
  return next === undefined ? undefined : { operator: 'In', values: [next] };
}

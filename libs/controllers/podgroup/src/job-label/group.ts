// The PodGroup that a labelled Job owns.
import { isDeleting, type Job, Jobs } from '@tutti/kube';
import { type Cache, type ChildPlan, controllerOf, hashOf, isControlledBy, shorten } from '@tutti/runtime';
import { REQUEUE_ANNOTATION, TOPOLOGY_ANNOTATION } from '../admission/annotations.ts';
import { CURRENT } from '../apis.ts';
import { widthOf } from '../jobs.ts';
import type { PodGroup } from '../kinds.ts';
import { groupNamedBy } from './labels.ts';

/** Names the Job that a group was made for. A restore drops owner references and leaves this. */
export const JOB_LABEL = 'tutti.operator/job';

/** A group's name goes into a label. */
const MAX_NAME_LENGTH = 63;

type Groups = Pick<Cache<PodGroup>, 'get'>;

/**
 * The usual name, which the chart's policy also works out, and one for when that is taken. Tutti makes a group under
 * no other name: a Job's author need not have the right to make one that other pods name.
 */
function ownNamesOf({ metadata: { name } }: Job): [string, string] {
  return [shorten(`job-${name}`, MAX_NAME_LENGTH), shorten(`job-${name}-${hashOf(name)}`, MAX_NAME_LENGTH)];
}

/** The group that the template names, or will usually name. */
export function groupNameOf(job: Job): string {
  return groupNamedBy(job.spec?.template.metadata?.labels) ?? ownNamesOf(job)[0];
}

/** The group that the template names, or else an own name that nobody else has. */
export function chooseGroupName(job: Job, groups: Groups): string {
  const [usual, spare] = ownNamesOf(job);
  return groupNamedBy(job.spec?.template.metadata?.labels) ?? (mayUse(job, usual, groups) ? usual : spare);
}

/** Whether the group of this name is the Job's to make and keep up. */
export function ownsGroup(job: Job, name: string, groups: Groups): boolean {
  const labels = job.spec?.template.metadata?.labels;
  const isLegacy = !labels?.[CURRENT.label] && groupNamedBy(labels) !== undefined;
  return !isLegacy && ownNamesOf(job).includes(name) && mayUse(job, name, groups);
}

export function groupPlanOf(job: Job, name: string, groups: Groups): ChildPlan<PodGroup> {
  const annotations = Object.entries(job.metadata.annotations ?? {}).filter(([key]) =>
    [TOPOLOGY_ANNOTATION, REQUEUE_ANNOTATION].includes(key),
  );
  return {
    ownerKind: Jobs,
    owner: job,
    kind: CURRENT.kind,
    cache: groups,
    name,
    adoptable: (orphan) => wasMadeFor(job, orphan),
    enforce: ['spec.minMember'],
    wanted: () => ({
      metadata: { labels: { [JOB_LABEL]: jobLabelOf(job) }, annotations: Object.fromEntries(annotations) },
      spec: { minMember: widthOf(job) },
    }),
  };
}

function mayUse(job: Job, name: string, groups: Groups): boolean {
  const group = groups.get({ namespace: job.metadata.namespace, name });
  if (!group || isControlledBy(group, job)) return true;
  return !controllerOf(group) && !isDeleting(group) && wasMadeFor(job, group);
}

function wasMadeFor(job: Job, { metadata }: PodGroup): boolean {
  return metadata.labels?.[JOB_LABEL] === jobLabelOf(job);
}

function jobLabelOf({ metadata }: Job): string {
  return shorten(metadata.name, MAX_NAME_LENGTH);
}

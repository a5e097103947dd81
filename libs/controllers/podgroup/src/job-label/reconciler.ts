import { isNotFound, type Job, Jobs, keyOf, type ObjectKey } from '@tutti/kube';
import {
  allow,
  type Cache,
  cacheOf,
  EventRecorder,
  type Index,
  type Permission,
  problemOf,
  type ReconcileContext,
  type Reconciler,
  type ReconcilerDescriptor,
  watches,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { CURRENT } from '../apis.ts';
import { SUSPENDED_FOR } from '../job-suspension.ts';
import { trimJob } from '../jobs.ts';
import { groupNameOf } from './group.ts';
import { GANG_LABEL, gangValueOf, hasGate, STATE_LABEL, templateAsksForGang } from './labels.ts';
import { JobPreparer } from './preparer.ts';

/** The group of a Job that has the label, or has had it. */
function groupKeysOf(job: Job): ObjectKey[] {
  const { namespace, labels = {}, annotations } = job.metadata;
  const isConcerned =
    gangValueOf(job) !== undefined || STATE_LABEL in labels || annotations?.[SUSPENDED_FOR] === 'gang';
  return isConcerned ? [{ namespace, name: groupNameOf(job) }] : [];
}

const byGroup: Index<Job> = (job) => groupKeysOf(job).map(keyOf);

/** Taking the label off the Job changes nothing in its template. */
function wayOutFor(job: Job): string {
  const undo = hasGate(job) || templateAsksForGang(job) ? 'create the Job again without' : 'remove';
  return `Mend that, or ${undo} the label ${GANG_LABEL}`;
}

/** Its keys are those of PodGroups, so that a group that is changed or deleted wakes its Job. */
@injectable()
class JobLabelReconciler implements Reconciler {
  constructor(
    @inject(cacheOf(Jobs)) private readonly jobs: Cache<Job>,
    @inject(JobPreparer) private readonly preparer: JobPreparer,
    @inject(EventRecorder) private readonly events: EventRecorder,
  ) {}

  async reconcile(context: ReconcileContext): Promise<undefined> {
    const errors: unknown[] = [];
    for (const job of this.jobs.lookup(byGroup, keyOf(context.key))) {
      await this.preparer.sync(context, job).catch((error: unknown) => {
        if (isNotFound(error)) return;
        const problem = problemOf(error, 'make the Job a gang');
        if (problem) this.events.warning(job, problem.reason, `${problem.message}. ${wayOutFor(job)}`);
        errors.push(problem ?? error);
      });
    }
    if (errors.length > 0) throw errors[0];
  }
}

export const jobLabelReconciler: ReconcilerDescriptor = {
  name: 'podgroup_job',
  for: CURRENT.kind,
  reconciler: JobLabelReconciler,
  watches: [watches(Jobs, { trim: trimJob, mapToRequests: groupKeysOf })],
};

export const JOB_LABEL_PERMISSIONS: Permission[] = [
  // Tutti deletes none. Clusters that enforce owner permissions ask for `delete` before a restored group is adopted.
  allow(CURRENT.kind, ['create', 'patch', 'delete']),
  // They ask for this before a Job may own its group.
  allow(Jobs, ['update'], { subresource: 'finalizers' }),
  allow(Jobs, ['patch']),
  allow(Jobs, ['patch'], { subresource: 'status' }),
];

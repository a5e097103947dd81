import { isDeleting, type Job, Jobs, type Pod, Pods } from '@tutti/kube';
import {
  type Cache,
  cacheOf,
  Children,
  confirmLive,
  EventRecorder,
  isControlledBy,
  isPodLive,
  type ReconcileContext,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { deleteMembers } from '../admission/delete-members.ts';
import { GATE } from '../admission/gate.ts';
import { CURRENT } from '../apis.ts';
import {
  changeJob,
  isSuspendedFor,
  removeMark,
  resumeJob,
  SUSPENDED_FOR,
  suspendJob,
} from '../job-suspension.ts';
import { hasEnded, podsDueOf, widthOf } from '../jobs.ts';
import type { PodGroup } from '../kinds.ts';
import { chooseGroupName, groupNameOf, groupPlanOf, ownsGroup } from './group.ts';
import {
  asksForGang,
  GANG_LABEL,
  type GangState,
  groupNamedBy,
  hasGate,
  isInState,
  isPrepared,
  STATE_LABEL,
  templateAsksForGang,
  wasPrepared,
} from './labels.ts';
import { judgeRunningJob } from './running-job.ts';
import { nextStep, type Step } from './steps.ts';

const CONTROLLER_UID_LABEL = 'batch.kubernetes.io/controller-uid';
/** Pods outside a group are not watched. */
const POLL_MS = 1_000;
/** From running to resumed. The limit keeps a webhook that undoes a step from causing a loop. */
const MAX_STEPS = 4;

/** Makes one labelled Job a gang, and keeps its PodGroup up to date. */
@injectable()
export class JobPreparer {
  constructor(
    @inject(cacheOf(CURRENT.kind)) private readonly groups: Cache<PodGroup>,
    @inject(Children) private readonly children: Children,
    @inject(EventRecorder) private readonly events: EventRecorder,
  ) {}

  async sync(context: ReconcileContext, cached: Job): Promise<void> {
    // A template cannot lose the gate again, so the group is needed even if the label has gone.
    const hasGroup = wasPrepared(cached) && isPrepared(cached);
    if (hasGroup && !hasEnded(cached) && !isDeleting(cached))
      await this.writeGroup(context, cached, groupNameOf(cached));

    // The steps follow each other at once, to leave others little time to resume the Job between them.
    let job: Job | undefined = cached;
    for (let count = 0; job && count < MAX_STEPS; count++) {
      const step = nextStep(job);
      job = step && (await this.take(context, job, step));
    }
  }

  /** Returns the changed Job, or nothing if the step must wait. */
  private async take(context: ReconcileContext, job: Job, step: Step): Promise<Job | undefined> {
    const { client } = context;
    const { resourceVersion } = job.metadata;
    switch (step.action) {
      case 'suspend':
        return this.suspend(context, job);
      case 'clearStartTime':
        return client.patch(
          Jobs,
          job.metadata,
          { metadata: { resourceVersion }, status: { startTime: null } },
          'status',
        );
      case 'prepare':
        return this.prepare(context, job, step.thenResume);
      case 'resume':
        if (!(await podsOf(context, job)).some(isPodLive))
          return resumeJob(client, job, 'gang', { labels: state('prepared') });
        context.wake(POLL_MS);
        return undefined;
      case 'abandon':
        return resumeJob(client, job, 'gang');
      case 'removeMark':
        if (isPrepared(job) && asksForGang(job)) await deleteEarlierPods(context, job);
        return removeMark(client, job);
      case 'noteRevert':
        // Whoever has restored the template has stopped the Job, and will resume it.
        return changeJob(client, job, { labels: state('reverted'), annotations: withoutGangMark(job) });
      case 'skip':
        return this.skip(context, job, step.because);
      case 'rejectValue':
        return this.rejectValue(context, job, step.value);
    }
  }

  private async suspend(context: ReconcileContext, job: Job): Promise<Job | undefined> {
    // With no start time, the Job controller is at most making the first pods, and every moment counts.
    const pods = job.status?.startTime ? await podsOf(context, job) : [];
    const judgement = judgeRunningJob(job, pods, Date.now());
    if (judgement.verdict === 'wait') {
      context.wake(POLL_MS);
      return undefined;
    }
    if (judgement.verdict === 'leave') {
      if (isInState(job, 'skipped')) return undefined;
      const sentences = [
        judgement.because,
        'Tutti stops no such Job. Suspend and resume it to start it again as a gang',
        ...(templateAsksForGang(job)
          ? ['Otherwise its next pods may have to wait until the present ones have ended']
          : []),
      ];
      return this.skip(context, job, sentences.join('. '));
    }
    const labels = wasPrepared(job) ? state('reverted') : undefined;
    const suspended = await suspendJob(context.client, job, 'gang', { labels });
    if (judgement.placed) {
      const message = `Only ${judgement.placed} of its ${podsDueOf(job, 0)} pods have a node. All start again as a gang, which counts as no failure`;
      this.events.warning(job, 'RestartingAsGang', message);
    }
    return suspended;
  }

  private async prepare(context: ReconcileContext, job: Job, thenResume: boolean): Promise<Job> {
    const name = chooseGroupName(job, this.groups);
    const isOwn = await this.writeGroup(context, job, name);
    const prepared = await changeJob(context.client, job, {
      labels: state(thenResume || isSuspendedFor(job, 'gang') ? 'resuming' : 'prepared'),
      annotations: thenResume ? { [SUSPENDED_FOR]: 'gang' } : undefined,
      spec: isPrepared(job) ? undefined : { template: templatePatchOf(job, name) },
    });
    const staysSuspended = prepared.spec?.suspend && !prepared.metadata.annotations?.[SUSPENDED_FOR];
    const sentences = [
      `Its pods start as a gang, in PodGroup ${name}`,
      ...(isOwn ? [] : ['Tutti neither makes nor changes that group, which the template names']),
      ...(staysSuspended ? ['It stays suspended until whoever suspended it resumes it'] : []),
    ];
    this.events.normal(job, 'GangPrepared', sentences.join('. '));
    return prepared;
  }

  /** Returns whether the group is the Job's own. */
  private async writeGroup(context: ReconcileContext, job: Job, name: string): Promise<boolean> {
    if (!ownsGroup(job, name, this.groups)) return false;
    // With a parallelism of 0 the size is unknown, and a guess could release the first pods alone.
    if (widthOf(job) === 0) return true;
    const plan = groupPlanOf(job, name, this.groups);
    const stored = await this.children.find(context, plan);
    if (!stored) await confirmLive(context.client, Jobs, job.metadata);
    await this.children.write(context, plan, stored);
    return true;
  }

  private async skip({ client }: ReconcileContext, job: Job, because: string): Promise<Job> {
    const skipped = await changeJob(client, job, { labels: state('skipped') });
    this.events.warning(job, 'NotAGang', `It is not started as a gang: ${because}`);
    return skipped;
  }

  private async rejectValue({ client }: ReconcileContext, job: Job, value: string): Promise<Job> {
    const rejected = await changeJob(client, job, { labels: state('invalid') });
    const message = `It is not started as a gang: the label ${GANG_LABEL} is "${value}", and takes "true", "resume" or "false"`;
    this.events.warning(job, 'InvalidGangLabel', message);
    return rejected;
  }
}

function state(value: GangState): Record<string, string> {
  return { [STATE_LABEL]: value };
}

function withoutGangMark({ metadata }: Job): Record<string, null> | undefined {
  return metadata.annotations?.[SUSPENDED_FOR] === 'gang' ? { [SUSPENDED_FOR]: null } : undefined;
}

/** A merge patch replaces the list of gates. The Job's version goes with it, so no other gate is lost. */
function templatePatchOf(job: Job, group: string): object {
  const { metadata, spec } = job.spec?.template ?? {};
  const schedulingGates = [...(spec?.schedulingGates ?? []), { name: GATE }];
  return {
    ...(!groupNamedBy(metadata?.labels) && { metadata: { labels: { [CURRENT.label]: group } } }),
    ...(!hasGate(job) && { spec: { schedulingGates } }),
  };
}

async function podsOf({ client }: ReconcileContext, job: Job): Promise<Pod[]> {
  const { namespace, uid } = job.metadata;
  // The pods of a Job with `manualSelector` lack this label.
  const labelSelector = job.spec?.manualSelector ? undefined : `${CONTROLLER_UID_LABEL}=${uid}`;
  const pods = await client.list(Pods, { namespace, labelSelector });
  return pods.filter((pod) => isControlledBy(pod, job));
}

/** After so short a suspension the Job controller may have kept them, and the gang would never have its quorum. */
async function deleteEarlierPods(context: ReconcileContext, job: Job): Promise<void> {
  const earlier = (await podsOf(context, job)).filter(
    (pod) => isPodLive(pod) && !groupNamedBy(pod.metadata.labels),
  );
  await deleteMembers(context.client, earlier);
}

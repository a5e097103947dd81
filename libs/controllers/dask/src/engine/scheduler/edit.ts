import { type Labels, type Pod, type Service, Services } from '@tutti/kube';
import {
  attempt,
  type Cache,
  cacheOf,
  EventRecorder,
  hashOf,
  isPodLive,
  type Metadata,
  Problem,
  type ReconcileContext,
  REVISION_KEY,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import type { DaskCluster, MetadataReport, SchedulerReport, Template } from '../model.ts';
import { type Origin, PodMetadata } from '../pod-metadata.ts';
import { isRunning } from '../pods.ts';
import { restartsOnWrite } from '../restarts-on-write.ts';
import type { TemplateUpdate } from '../runners.ts';
import { BASELINE_KEY, baselineOf, WantedMetadata } from '../wanted-metadata.ts';
import { type Behind, heldBack } from '../workers/held.ts';
import { SchedulerContact, type SchedulerWork } from './contact.ts';
import { joiningOf } from './joining.ts';
import { containerIn, isEdited, runningRevision, schedulerRevision, type Workload } from './revision.ts';

/** On a cluster. It lets one edit replace one scheduler pod, whatever that holds. */
export const REPLACE_KEY = 'tutti.operator/replace-scheduler';

/** On a workload whose template has old metadata: a digest of the new, once the pod of that time has it. */
export const PATCHED_KEY = 'tutti.operator/patched-metadata';

/** No watch tells when a scheduler's work ends. */
const POLL_MS = 3_000;

export interface RunningScheduler {
  workload: Workload;
  pods: Pod[];
}

/** What becomes of an edit to the scheduler in this pass. */
export interface SchedulerEdit {
  /** The scheduler is to be replaced, and this is what it holds. */
  replace?: SchedulerWork['state'];
  waiting?: SchedulerReport['editWaiting'];
  /** Set until an edit has been written that changes how workers join, or what they must match. */
  behind?: Behind;
  /** The selector of its workload. No edit changes these labels on its pod. */
  fixedLabels?: Labels;
  requeueAfterMs?: number;
}

/** Decides when the template of a scheduler's Deployment or StatefulSet is written, which restarts the scheduler. */
@injectable()
export class SchedulerEdits {
  constructor(
    @inject(cacheOf(Services)) private readonly services: Cache<Service>,
    @inject(SchedulerContact) private readonly contact: SchedulerContact,
    @inject(PodMetadata) private readonly podMetadata: PodMetadata,
    @inject(EventRecorder) private readonly events: EventRecorder,
  ) {}

  /** Calls the scheduler only if it has been edited. */
  async review(
    context: ReconcileContext,
    cluster: DaskCluster,
    found: RunningScheduler | undefined,
  ): Promise<SchedulerEdit> {
    const { owner, scheduler } = cluster;
    const { template, container, httpApi } = scheduler;
    if (!found) return {};
    const fixedLabels = found.workload.spec?.selector.matchLabels;
    const running = containerIn(found.workload.spec?.template.spec, container);
    const ports = this.services.get({ namespace: owner.metadata.namespace, name: scheduler.name })?.spec
      ?.ports;
    // It is unknown what else such an edit changes.
    if (template instanceof Problem)
      return {
        fixedLabels,
        waiting: refusedBy(template),
        behind: running && { running, wanted: running, ports },
      };
    if (!isEdited(scheduler, template, found.workload)) return { fixedLabels };
    const wanted = containerIn(template.pod.spec, container);
    const behind =
      running && wanted && joiningOf(running) !== joiningOf(wanted) ? { running, wanted, ports } : undefined;
    const work = await this.contact.workOf(context, heldBack(cluster, behind), found.pods);

    const uids = found.pods.filter(isPodLive).map(({ metadata }) => metadata.uid);
    const token = hashOf([schedulerRevision(template, httpApi), uids.sort()]);
    const isApproved = owner.metadata.annotations?.[REPLACE_KEY] === token;
    // The write may be refused, so the others follow only once it shows in the workload.
    if (work.state === 'absent' || work.state === 'idle' || isApproved)
      return { fixedLabels, replace: work.state, behind };
    return { fixedLabels, waiting: waitingFor(cluster, work, token), behind, requeueAfterMs: POLL_MS };
  }

  /** Patches the running pod's metadata, and says what is to be written to its workload. */
  async prepare(
    context: ReconcileContext,
    cluster: DaskCluster,
    template: Template,
    found: RunningScheduler | undefined,
    edit: SchedulerEdit,
  ): Promise<{ update: TemplateUpdate; metadata?: MetadataReport }> {
    const { scheduler } = cluster;
    const present = schedulerRevision(template, scheduler.httpApi);
    if (!found) return { update: { revision: present, write: 'edit' } };
    const { workload, pods } = found;
    const edited = isEdited(scheduler, template, workload);
    if (edited && edit.replace) return { update: { revision: present, write: 'edit' } };

    const stored = workload.metadata.annotations;
    const revision = runningRevision(scheduler, template, workload);
    const wanted = new WantedMetadata(scheduler, template);
    const baseline = baselineOf(workload, wanted);
    const selector = workload.spec?.selector.matchLabels ?? {};
    const lacksSome = (metadata: Metadata = {}): boolean =>
      wanted
        .changesTo(metadata, baseline)
        .some(({ part, key }) => part !== 'labels' || !Object.hasOwn(selector, key));
    const digest = lacksSome(workload.spec?.template.metadata) ? hashOf(wanted.record) : undefined;

    // The pod that was patched has gone. Its successor is made again before it starts, as webhooks read labels only then.
    const isUnstarted = (pod: Pod): boolean =>
      lacksSome(pod.metadata) && !isRunning(pod, scheduler.container);
    if (!edited && digest && stored?.[PATCHED_KEY] === digest && pods.filter(isPodLive).every(isUnstarted)) {
      const { state } = await this.contact.workOf(context, cluster, pods);
      if (state === 'absent') return { update: { revision, write: 'metadata' } };
    }

    const isChanging =
      stored?.[REVISION_KEY] !== revision ||
      stored[PATCHED_KEY] !== digest ||
      stored[BASELINE_KEY] !== baseline;
    // One that is being taken over has to be written in any case.
    let keepsMetadata = isChanging && stored?.[REVISION_KEY] !== undefined;
    const untried = await attempt(`try a write to ${workload.kind} ${workload.metadata.name}`, async () => {
      keepsMetadata &&= await restartsOnWrite(context, workload);
    });
    const origin: Origin = { baseline, selector };
    // With nowhere to store a baseline, the keys that agree with the stored template count as applied.
    if (keepsMetadata && stored?.[BASELINE_KEY] === undefined) {
      origin.baseline = wanted.recordWithout(wanted.changesTo(workload.spec?.template.metadata ?? {}));
      origin.needsRecord = true;
    }
    const synced = await this.podMetadata.sync(context, pods, wanted, () => origin);
    const metadata = { ...synced, problem: synced.problem ?? untried };
    const annotations = {
      ...(baseline !== undefined && { [BASELINE_KEY]: baseline }),
      ...(digest && metadata.behind === 0 && { [PATCHED_KEY]: digest }),
    };
    return { update: { revision, annotations, keepsMetadata }, metadata };
  }

  announce({ owner, scheduler }: DaskCluster, { replace }: SchedulerEdit): void {
    const start = `Replacing scheduler ${scheduler.name} because its template changed`;
    if (replace === 'absent') this.events.normal(owner, 'ReplacingScheduler', `${start}. It is not serving`);
    else if (replace === 'idle')
      this.events.normal(owner, 'ReplacingScheduler', `${start}. It has no tasks or results`);
    else
      this.events.warning(
        owner,
        'ReplacingScheduler',
        `${start}. As asked, this drops all tasks and results`,
      );
  }
}

/** Why an edit has not reached the scheduler, given what came of the write to its workload. */
export function waitingAfter(edit: SchedulerEdit, problem: Problem | undefined): SchedulerEdit['waiting'] {
  return edit.replace && problem ? refusedBy(problem) : edit.waiting;
}

/** `SchedulerReady` warns of the same problem. */
function refusedBy({ reason, message }: Problem): SchedulerEdit['waiting'] {
  return { reason, message, warn: false };
}

function waitingFor(
  { owner, ownerKind }: DaskCluster,
  work: SchedulerWork,
  token: string,
): SchedulerEdit['waiting'] {
  const { name, namespace = '' } = owner.metadata;
  const command = `kubectl annotate --overwrite -n ${namespace} ${ownerKind.plural}.${ownerKind.group}/${name} ${REPLACE_KEY}=${token}`;
  // The command comes last, to be copied, so a long cause must not push it out of the message.
  const cause =
    work.state === 'unreachable'
      ? `The scheduler may be busy, and does not say whether it has tasks or results (${work.problem.message.slice(0, 400)})`
      : 'The scheduler has tasks or results';
  return {
    reason: 'SchedulerEditWaiting',
    // A relay that is starting may be about to find it idle.
    warn: !(work.state === 'unreachable' && work.isConnecting),
    message: `${cause}, so the edit waits until it has none. To replace it now and drop them: ${command}`,
  };
}

import type { Container, Deployment, PodSpec, StatefulSet } from '@tutti/kube';
import { hashOf, REVISION_KEY } from '@tutti/runtime';
import type { Scheduler, Template } from '../model.ts';
import { listsApiRoute } from './api-route.ts';

export type Workload = Deployment | StatefulSet;

/** It covers `httpApi` as written: a scheduler may have the API from an earlier default, which only `false` ends. */
export function schedulerRevision({ revision }: Template, httpApi: boolean | undefined): string {
  return hashOf([revision, httpApi ?? 'unset']);
}

/** Whether the scheduler has to be replaced to follow the spec. One with no revision was taken over as it is. */
export function isEdited({ httpApi, container }: Scheduler, template: Template, stored: Workload): boolean {
  const revision = stored.metadata.annotations?.[REVISION_KEY];
  if (revision === undefined || revision === schedulerRevision(template, httpApi)) return false;
  if (revision === template.releasedRevision?.()) return false;
  const isOnlyApi = [undefined, true, false].some((each) => revision === schedulerRevision(template, each));
  const hasApi = (spec: PodSpec | undefined): boolean => listsApiRoute(containerIn(spec, container));
  return !isOnlyApi || hasApi(stored.spec?.template.spec) !== hasApi(template.pod.spec);
}

/** The revision to store on a workload whose template stays. */
export function runningRevision(scheduler: Scheduler, template: Template, stored: Workload): string {
  const revision = stored.metadata.annotations?.[REVISION_KEY];
  // No other operator knows `httpApi`, so a value from before the takeover has yet to be applied.
  if (revision === undefined) return schedulerRevision(template, undefined);
  return isEdited(scheduler, template, stored) ? revision : schedulerRevision(template, scheduler.httpApi);
}

/** The edit may have renamed it. */
export function containerIn(spec: PodSpec | undefined, name: string): Container | undefined {
  return spec?.containers.find((each) => each.name === name) ?? spec?.containers[0];
}

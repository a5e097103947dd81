import type { DaskInterceptor, DaskRequest, SimulatedDaskScheduler } from '@tutti/testing';

export const never = new Promise<never>(() => undefined);

/** Either step: the one that closes a worker, or the one that removes it. */
export const isRetirement = ({ op }: DaskRequest): boolean => op === 'retire_workers';

export const isRemoval = (request: DaskRequest): boolean => isRetirement(request) && request.remove !== false;

export const addressesIn = ({ workers }: DaskRequest): string[] => workers as string[];

/** Intercepts the matching requests, and serves the others. */
export const on =
  (matches: (request: DaskRequest) => boolean, answer: DaskInterceptor): DaskInterceptor =>
  (request, serve) =>
    matches(request) ? answer(request, serve) : serve();

export const countOf = ({ requests }: SimulatedDaskScheduler, op: string): number =>
  requests.filter((request) => request.op === op).length;

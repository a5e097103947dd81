import { z } from 'zod';

/** One worker process, as the scheduler knows it. */
export interface DaskWorker {
  name: string;
  address: string;
  /** The time of its last heartbeat, if that showed no data and no tasks. Only the identity route tells. */
  emptyAt?: number;
}

/** A task in one of these states takes nothing with it. */
const SPENT_STATES = new Set(['released', 'forgotten', 'error']);

// A name made of digits comes back as a number.
const workerName = z.union([z.string(), z.number()]).transform(String);

const emptyMetrics = z.union([
  z.object({
    managed_bytes: z.literal(0).optional(),
    task_counts: z
      .record(z.string(), z.number())
      .refine((counts) => Object.entries(counts).every(([state, n]) => n === 0 || SPENT_STATES.has(state))),
  }),
  // What older versions report instead.
  z.object({
    task_counts: z.undefined().optional(),
    in_memory: z.literal(0),
    executing: z.literal(0),
    ready: z.literal(0),
    in_flight: z.literal(0),
  }),
]);

export const workerList = z
  .object({ workers: z.array(z.object({ name: workerName, address: z.string() })) })
  .transform(({ workers }): DaskWorker[] => workers);

export const identity = z
  .object({
    n_workers: z.number().optional(),
    workers: z.record(
      z.string(),
      z.object({ name: workerName, last_seen: z.number().optional(), metrics: z.unknown().optional() }),
    ),
  })
  // A worker that is left out would pass for one that never joined.
  .refine(({ n_workers, workers }) => n_workers === undefined || n_workers === Object.keys(workers).length)
  .transform(({ workers }): DaskWorker[] =>
    Object.entries(workers).map(([address, { name, last_seen, metrics }]) => ({
      name,
      address,
      emptyAt: emptyMetrics.safeParse(metrics).success ? last_seen : undefined,
    })),
  );

export const retiredWorkers = z.record(z.string(), z.object({}));

const count = z.number().min(0);

export const adaptiveTarget = z.object({ workers: count }).transform(({ workers }) => workers);

export const idleSince = z.object({ idle_since: z.number().nullable() }).transform((each) => each.idle_since);

export const counts = z.object({
  desired_workers: count,
  clients: count,
  processing: count,
  waiting: count,
  unrunnable: count,
});

/** Python writes NaN and Infinity, which JSON lacks. Undefined for anything else that is not JSON. */
export function parseJson(text: string): unknown {
  const attempt = (source: () => string): unknown => {
    try {
      return JSON.parse(source());
    } catch {
      return undefined;
    }
  };
  const tokens = /"[^"\\]*(?:\\.[^"\\]*)*"?|-?Infinity|NaN/g;
  return (
    attempt(() => text) ??
    attempt(() => text.replace(tokens, (token) => (token.startsWith('"') ? token : 'null')))
  );
}

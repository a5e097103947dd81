import * as z from 'zod';

/** One worker process, as the scheduler knows it. */
export interface DaskWorker {
  name: string;
  address: string;
  /** The time of its last heartbeat, if that showed no data and no tasks. Only the identity route tells. */
  emptyAt?: number;
}

/** Ten processes in each pod of the largest group. */
const MAX_WORKERS = 100_000;
/** Text of 16 MiB can hold 8 million values, whose objects would not fit into the manager's memory. */
const MAX_VALUES = 1_000_000;

/** Checks a list or map up to its first bad entry. The parser would go on, and describe every one. */
function holdsOnly(entry: z.ZodType): z.ZodType {
  return z.unknown().refine((value) => {
    const entries = typeof value === 'object' && value !== null ? Object.values(value) : [];
    return entries.length <= MAX_WORKERS && entries.every((each) => entry.safeParse(each).success);
  });
}

function checkedList<T>(entry: z.ZodType<T>): z.ZodType<T[]> {
  return holdsOnly(entry).pipe(z.array(entry));
}

function checkedMap<T>(entry: z.ZodType<T>): z.ZodType<Record<string, T>> {
  return holdsOnly(entry).pipe(z.record(z.string(), entry));
}

/** A task in one of these states takes nothing with it. */
const SPENT_STATES = new Set(['released', 'forgotten', 'error']);

// A name made of digits comes back as a number.
const workerName = z.union([z.string(), z.number()]).transform(String);

const emptyMetrics = z.union([
  z.object({
    managed_bytes: z.literal(0).optional(),
    task_counts: checkedMap(z.number()).refine((counts) =>
      Object.entries(counts).every(([state, n]) => n === 0 || SPENT_STATES.has(state)),
    ),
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
  .object({ workers: checkedList(z.object({ name: workerName, address: z.string() })) })
  .transform(({ workers }): DaskWorker[] => workers);

export const identity = z
  .object({
    n_workers: z.number().optional(),
    workers: checkedMap(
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

export const retiredWorkers = checkedMap(z.object({}));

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

/** Each value in a list or an object follows one of these marks. Those inside strings count too. */
function hasTooManyValues(text: string): boolean {
  const marks = /[,[{]/g;
  for (let found = 0; marks.test(text); found++) if (found >= MAX_VALUES) return true;
  return false;
}

/** Python writes NaN and Infinity, which JSON lacks. Undefined for anything else that is not JSON, or too much. */
export function parseJson(text: string): unknown {
  if (hasTooManyValues(text)) return undefined;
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

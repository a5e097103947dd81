import * as z from 'zod';

/** One worker process, as the scheduler knows it. */
export interface DaskWorker {
  name: string;
  address: string;
  /** Whether it has been told to take no more tasks. Absent if its version of Dask does not say. */
  isClosing?: boolean;
  /** The time of its last heartbeat by the scheduler's clock, and the tasks that it was running then. */
  lastSeen: number;
  executing: number;
}

/** What went with a worker that has left. */
export interface Loss {
  /** By the scheduler's clock. */
  time: number;
  /** Absent if this version of Dask tells only that the worker was not retired. */
  results?: { computed: number; scattered: number };
}

/** Checks a list or map up to its first bad entry. The parser would go on, and describe every one. */
function holdsOnly(entry: z.ZodType): z.ZodType {
  return z
    .unknown()
    .refine(
      (value) =>
        typeof value === 'object' &&
        value !== null &&
        !ArrayBuffer.isView(value) &&
        Object.values(value).every((each) => entry.safeParse(each).success),
    );
}

function checkedMap<T>(entry: z.ZodType<T>): z.ZodType<Record<string, T>> {
  return holdsOnly(entry).pipe(z.record(z.string(), entry));
}

const anyList = z.custom<unknown[]>(Array.isArray);
const count = z.number().min(0);

// A `resumed` task was cancelled while it ran, and is wanted again.
const running = z
  .object({ executing: count, 'long-running': count, resumed: count })
  .partial()
  .transform((counts) => Object.values(counts).reduce((sum, each) => sum + each, 0));

const worker = z.object({
  // A name made of digits comes back as a number.
  name: z.union([z.string(), z.number()]).transform(String),
  status: z.string().optional(),
  last_seen: z.number(),
  // Older versions have no `task_counts`.
  metrics: z.union([z.object({ task_counts: running }).transform((each) => each.task_counts), running]),
});

export const identity = z
  .object({ n_workers: count.optional(), workers: checkedMap(worker) })
  // A worker that is left out would pass for one that never joined.
  .refine(({ n_workers, workers }) => n_workers === undefined || n_workers === Object.keys(workers).length)
  .transform(({ workers }): DaskWorker[] =>
    Object.entries(workers).map(([address, { name, status, last_seen, metrics }]) => ({
      name,
      address,
      isClosing: status === undefined ? undefined : status === 'closing_gracefully',
      lastSeen: last_seen,
      executing: metrics,
    })),
  );

export const addresses = holdsOnly(z.string()).pipe(z.array(z.string()));

/** Task keys, by address. */
export const keysByWorker = checkedMap(anyList);

export const retiredWorkers = checkedMap(z.object({})).transform((workers) => new Set(Object.keys(workers)));

export const adaptiveTarget = count;

export const idleSince = z.number().nullable();

/** From the answer to `versions`. The operation came in the spring of 2023. */
export const hasCheckIdle = z
  .object({ packages: z.object({ distributed: z.string() }) })
  .nullable()
  .transform((versions) => {
    const [year = 0, month = 0] = versions?.packages.distributed.split('.').map(Number) ?? [];
    return year * 100 + month >= 2023_05;
  });

const taskRecord = z.object({
  startstops: anyList.transform((steps) => steps.at(-1)).pipe(z.object({ stop: z.number() })),
});

/** 0 if none has been recorded. */
export const lastTaskEnd = anyList
  .nullable()
  .transform((tasks) => taskRecord.safeParse(tasks?.at(-1)).data?.startstops.stop ?? 0);

export const resumed = checkedMap(z.object({ status: z.literal('OK') }));

const setSize = z.object({ 'as-list': anyList }).transform((set) => set['as-list'].length);

const event = z.tuple([
  z.number(),
  z.object({
    action: z.string(),
    worker: z.string().optional(),
    workers: z.record(z.string(), z.unknown()).optional(),
    'lost-computed-tasks': setSize.optional(),
    'lost-scattered-tasks': setSize.optional(),
  }),
]);

/** From the scheduler's own log of what clients and workers did. Users may add entries of any shape. */
export const losses = anyList.transform((entries): Loss[] => {
  // Old versions keep 100,000.
  const events = entries.slice(-1000).flatMap((entry) => {
    const { data } = event.safeParse(entry);
    return data ? [data] : [];
  });
  return events.flatMap(([time, details], index): Loss[] => {
    const {
      action,
      worker = '',
      'lost-computed-tasks': computed,
      'lost-scattered-tasks': scattered,
    } = details;
    if (action !== 'remove-worker') return [];
    if (computed !== undefined && scattered !== undefined)
      return computed + scattered > 0 ? [{ time, results: { computed, scattered } }] : [];
    // The first is in a worker's own log, and the second in that of all.
    const isRetired = events
      .slice(index)
      .some(
        ([, later]) =>
          later.action === 'retired' ||
          (later.action === 'retire-workers' && worker in (later.workers ?? {})),
      );
    return isRetired ? [] : [{ time }];
  });
});

import pLimit from 'p-limit';

const MAX_IN_PARALLEL = 16;

/** Lets every write end before it throws, so that none is still on its way when the reconcile returns. */
export async function inParallel<T, R>(items: readonly T[], write: (item: T) => Promise<R>): Promise<R[]> {
  // An async wrapper turns a throw into a rejection.
  const start = async (item: T): Promise<R> => write(item);
  const limit = items.length > MAX_IN_PARALLEL ? pLimit(MAX_IN_PARALLEL) : undefined;
  const results = await Promise.allSettled(items.map((item) => (limit ? limit(write, item) : start(item))));
  return results.map((result) => {
    if (result.status === 'rejected') throw result.reason;
    return result.value;
  });
}

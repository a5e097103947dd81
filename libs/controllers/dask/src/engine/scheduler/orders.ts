import { Problem } from '@tutti/runtime';
import { type Call, SCHEDULER_ERROR } from '../../scheduler-rpc/client.ts';
import { closeWorkers, holdsActor, resumeWorkers, retireWorkers } from '../../scheduler-rpc/operations.ts';

/** What the scheduler is told to do with one pod's workers. */
export interface Order {
  /**
   * `close` copies their results and stops their intake, and `resume` undoes that. `retire` copies what is new and
   * removes them. `interrupt` is `retire` for workers that have not finished.
   */
  step: 'close' | 'resume' | 'retire' | 'interrupt';
  addresses: readonly string[];
  hasFinished?: boolean;
  /** Old versions retire a worker with its actors, which are then lost, so they have to be looked for first. */
  checkActors?: boolean;
}

/** By pod uid. */
export type Orders = ReadonlyMap<string, Order>;

/** Each look lists all the keys of a worker, so a large refusal is not searched to its end. */
const MAX_ACTOR_CHECKS = 20;

/** Carries the orders out, and returns the addresses of the workers that the scheduler keeps. It updates `actors`. */
export async function carryOut(call: Call, orders: Orders, actors: Set<string>): Promise<Set<string>> {
  const where = (matches: (order: Order) => unknown): string[] =>
    [...orders.values()].filter(matches).flatMap(({ addresses }) => addresses);
  const kept = new Set<string>();
  const lookForActor = async (address: string): Promise<boolean> => {
    actors.delete(address);
    if (await holdsActor(call, address).catch(unlessUnreachable)) actors.add(address);
    return actors.has(address);
  };

  // One that cannot resume would hold its shuffle up for ever, so it is retired once it has finished. One call each,
  // since a single dead worker fails a broadcast.
  const stuck: string[] = [];
  for (const { step, addresses, hasFinished } of orders.values()) {
    if (step !== 'resume') continue;
    const isResumed = await resumeWorkers(call, addresses).then(() => true, unlessUnreachable);
    if (!isResumed && hasFinished) stuck.push(...addresses);
  }
  for (const address of where(({ checkActors }) => checkActors))
    if (await lookForActor(address)) kept.add(address);

  // Closing comes first, so that no result is handed to a worker that is about to close.
  const steps = [
    [closeWorkers, where(({ step }) => step === 'close')],
    [retireWorkers, [...stuck, ...where(({ step }) => step === 'retire' || step === 'interrupt')]],
  ] as const;
  const refused: string[] = [];
  for (const [send, addresses] of steps) {
    const workers = addresses.filter((address) => !kept.has(address));
    const done = workers.length > 0 ? await send(call, workers) : new Set<string>();
    for (const address of done) actors.delete(address);
    refused.push(...workers.filter((address) => !done.has(address)));
  }
  for (const address of refused.slice(0, MAX_ACTOR_CHECKS)) await lookForActor(address);
  return new Set([...kept, ...refused]);
}

function unlessUnreachable(error: unknown): false {
  if (error instanceof Problem && error.reason === SCHEDULER_ERROR) return false;
  throw error;
}

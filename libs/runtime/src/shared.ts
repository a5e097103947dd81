import { injectable } from 'tsyringe';

type Class = Parameters<ReturnType<typeof injectable<object>>>[0];

export const SHARED_SERVICES = new Set<Class>();

/**
 * In place of `@injectable()`, for a class of the runtime that holds state: each manager has one instance for all
 * its controllers. It can inject nothing that belongs to one controller, such as a cache or the `EventRecorder`.
 * tsyringe's `@singleton()` would share the instance between managers too.
 */
export function shared(): (service: Class) => void {
  return (service) => {
    injectable()(service);
    SHARED_SERVICES.add(service);
  };
}

import {
  ApiError,
  isForbidden,
  isNotFound,
  isUnauthorized,
  type Keep,
  type KubeClient,
  type KubeObject,
  type ListOptions,
  type ObjectKey,
  type Resource,
  resourceName,
} from '@tutti/kube';
import { FatalError } from '../errors.ts';

/**
 * A plan's only way to the API server, and it has no method that writes. It also remembers each read that failed,
 * since a reconciler may swallow the error and then decide on half the facts.
 */
export class ClusterReader {
  private readonly client: KubeClient;
  private readonly missingRights = new Set<string>();
  private failure?: Error;

  constructor(client: KubeClient) {
    this.client = client.scoped({
      beforeWrite: () => {
        throw new FatalError('a plan sends no write');
      },
    });
  }

  get server(): string {
    return this.client.server;
  }

  /** For a path such as `/version`. */
  read<T>(path: string): Promise<T> {
    return this.noting(this.client.request<T>({ method: 'GET', path }), `get ${path}`);
  }

  find<T extends KubeObject>(resource: Resource<T>, key: ObjectKey): Promise<T | undefined> {
    return this.noting(this.client.find(resource, key), rightOf('get', resource, key.namespace));
  }

  list<T extends KubeObject, Kept = T>(
    resource: Resource<T>,
    options: ListOptions = {},
    keep?: Keep<T, Kept>,
  ): Promise<Kept[]> {
    return this.noting(
      this.client.list(resource, options, keep),
      rightOf('list', resource, options.namespace),
    );
  }

  /** Throws if any read has failed so far. */
  assertComplete(): void {
    if (this.failure) throw this.failure;
    if (this.missingRights.size === 0) return;
    const rights = [...this.missingRights].sort().join('; ');
    throw new FatalError(`cannot make a plan without these permissions: ${rights}`);
  }

  private async noting<T>(reading: Promise<T>, right: string): Promise<T> {
    try {
      return await reading;
    } catch (error) {
      if (isForbidden(error)) this.missingRights.add(right);
      else if (isUnauthorized(error))
        this.failure ??= new FatalError(`the API server at ${this.server} refused the credentials`);
      else if (!isNotFound(error))
        this.failure ??=
          error instanceof ApiError ? new FatalError(`cannot ${right}: ${error.message}`) : (error as Error);
      throw error;
    }
  }
}

function rightOf(verb: string, resource: Resource, namespace: string | undefined): string {
  const scope = namespace ? ` in ${namespace}` : ' in all namespaces';
  return `${verb} ${resourceName(resource)}${resource.namespaced ? scope : ''}`;
}

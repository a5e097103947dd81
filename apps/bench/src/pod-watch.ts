import { EventEmitter, once } from 'node:events';
import { type KubeClient, messageOf, type ObjectKey, Pods, type WatchOptions } from '@tutti/kube';

const GIVE_UP_MS = 300_000;

/** Notes each new pod as the API server announces it, in the same way for every contender. */
export class PodWatch {
  readonly added: ObjectKey[] = [];
  private readonly news = new EventEmitter();
  private readonly closed = new AbortController();
  private failure?: string;

  /** With a `fieldSelector`, a pod is new when it first matches. */
  static async open(client: KubeClient, namespace?: string, fieldSelector?: string): Promise<PodWatch> {
    const watch = new PodWatch();
    const opened = once(watch.news, 'open');
    void watch.follow(client, { namespace, fieldSelector });
    await opened;
    return watch;
  }

  /** Resolves once this many pods have been added in all. */
  async reaches(count: number): Promise<void> {
    const signal = AbortSignal.timeout(GIVE_UP_MS);
    while (this.added.length < count) {
      if (this.failure || signal.aborted)
        throw new Error(`Saw only ${this.added.length} of ${count} pods: ${this.failure ?? 'time is up'}`);
      await once(this.news, 'change', { signal }).catch(() => undefined);
    }
  }

  close(): void {
    this.closed.abort();
  }

  private async follow(client: KubeClient, scope: WatchOptions): Promise<void> {
    const onOpen = (): void => void this.news.emit('open');
    const options = { ...scope, metadataOnly: true, resourceVersion: '0', silenceMs: GIVE_UP_MS, onOpen };
    try {
      // The API server ends a watch that falls behind in a burst.
      for (;;) {
        for await (const { type, object } of client
          .scoped({ signal: this.closed.signal })
          .watch(Pods, options)) {
          const { name, resourceVersion } = object.metadata;
          options.resourceVersion = resourceVersion;
          if (type !== 'ADDED') continue;
          this.added.push({ namespace: object.metadata.namespace, name });
          this.news.emit('change');
        }
      }
    } catch (error) {
      this.failure = messageOf(error);
    }
    onOpen();
    this.news.emit('change');
  }
}

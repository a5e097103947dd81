import {
  ApiError,
  ConnectionError,
  isExpired,
  isForbidden,
  isNotFound,
  isTimeout,
  type KubeClient,
  type KubeObject,
  type ListOptions,
  messageOf,
  type Resource,
  sleep,
  TimeoutError,
  versionReached,
} from '@tutti/kube';
import { backoffMs, jittered } from '../backoff.ts';
import { Notifier } from '../notifier.ts';
import type { Logger } from '../observability/logging.ts';

const FIRST_RETRY_MS = 200;
const MAX_RETRY_MS = 15_000;
/** A connection that lasts this long shows that the trouble is over. */
const HEALTHY_MS = 10_000;
const SILENCE_MS = 90_000;
/** A kind that never changes may get no bookmark, so the server is asked to end each watch before it seems dead. */
const WATCH_SHARE_OF_SILENCE = 2 / 3;
const CLOCK_DRIFT_MS = 100;
/** The API server holds a page in memory, and must send it within a minute, however large its objects are. */
const PAGE_SIZE = 100;
/** A healthy watch is milliseconds behind. One that needs longer to catch up is listed again instead. */
const CATCH_UP_MS = 500;
/** A kind that is not served is asked for this often, in case it comes with no sign. */
const UNSERVED_RETRY_MS = 5 * 60_000;
/** An API server may serve a kind a moment later than it shows the CRD. */
const CRD_LAG_MS = 5_000;

export interface ReflectorOptions extends ListOptions {
  silenceMs?: number;
  /** A kind that the API server does not serve counts as having no objects. */
  optional?: boolean;
  /** Called when `current` or `failure` has changed. */
  onStateChange?: () => void;
  /** Called when the server has left a request unanswered. */
  onStall?: () => void;
}

/** Where a reflector delivers what it sees. */
export interface Sink<T> {
  /** A list begins. An earlier one may have broken off. */
  begin(): void;
  /** Asked about each listed object. Returns what to keep of it, if anything. */
  keep(object: T): T | undefined;
  /** Everything in the reflector's scope that is kept. Whatever is missing has been deleted. */
  replace(objects: T[]): void;
  update(object: T): void;
  remove(object: T): void;
  /** The API server does not serve the kind, so there is nothing in the reflector's scope. */
  unserved(): void;
}

/** Lists one kind in one scope, then follows it with a watch, through every fault. */
export class Reflector<T extends KubeObject> {
  /** The sink has seen everything up to this resource version. Absent before the first list. */
  version?: string;
  /** Like `version`, but not moved by bookmarks, so any other watch of this scope reaches it too. */
  lastChange = '0';
  /** When the server last showed, by the monotonic clock, that the sink is current. Opening a watch does not. */
  lastContact = performance.now();
  /** Why the last attempt failed, until one works. */
  failure?: string;
  /** The failure is a lack of permission. */
  forbidden = false;
  /** The kind is optional, and has not been listed since the API server said that it does not serve it. */
  unserved = false;
  /** The most objects that one list has brought, finished or not. */
  longestList = 0;
  readonly progress = new Notifier();

  private listsWanted = 1;
  private listsDone = 0;
  private listsBegun = 0;
  /** The number, among those begun, of the last list that was finished. */
  private lastFullList = 0;
  private activity: 'asking' | 'listing' | 'watching' | 'backingOff' = 'asking';
  private wasCurrent = false;
  private attempt = new AbortController();
  private reconnectedAt = -Infinity;
  private listedAt = -Infinity;
  private crdChangedAt = -Infinity;
  /** What `catchUp` asked for: either this version, or this many lists. */
  private target?: { position: string | undefined; lists: number };

  constructor(
    private readonly client: KubeClient,
    private readonly resource: Resource<T>,
    private readonly options: ReflectorOptions,
    private readonly sink: Sink<T>,
    private readonly log: Logger,
  ) {}

  async run(signal: AbortSignal): Promise<void> {
    signal.addEventListener('abort', () => this.attempt.abort(), { once: true });
    for (let failures = 0; !signal.aborted;) {
      this.attempt = new AbortController();
      this.activity = 'asking';
      const startedAt = performance.now();
      const attempt = this.attempt.signal;
      try {
        const client = this.client.scoped({ signal: attempt });
        if (!this.mustList) await this.checkHistory(client);
        if (this.mustList) await this.list(client);
        if (await this.watch(client)) {
          failures = 0;
          continue;
        }
      } catch (error) {
        if (attempt.aborted) continue;
        if (this.options.optional && isNotFound(error)) {
          this.noteUnserved();
          await this.backOff(this.unservedRetryMs());
          failures = 0;
          continue;
        }
        this.noteFailure(error);
      }
      // A watch that ends at once, even cleanly, must not be reopened in a tight loop.
      failures = performance.now() - startedAt < HEALTHY_MS ? failures + 1 : 1;
      await this.backOff(backoffMs(failures, FIRST_RETRY_MS, MAX_RETRY_MS));
    }
  }

  reached(version: string): boolean {
    return this.version !== undefined && versionReached(this.version, version);
  }

  /**
   * Returns a test for a list that began after this call and has finished. Such a list shows every earlier write, or
   * that a restore of etcd has undone it.
   */
  listedAfterNow(): () => boolean {
    const begun = this.listsBegun;
    return () => this.lastFullList > begun;
  }

  /** Whether the sink is full and followed, and no older than `catchUp` demanded. */
  get current(): boolean {
    if (this.unserved) return true;
    if (this.mustList || this.failure !== undefined) return false;
    if (!this.target) return true;
    const { position, lists } = this.target;
    return this.listsDone >= lists || (position !== undefined && this.reached(position));
  }

  /** The failure, unless it is a lack of permission or a new list is making up for it. */
  get stall(): string | undefined {
    return this.forbidden || this.unserved || this.activity === 'listing' ? undefined : this.failure;
  }

  /** Stops being `current` until it has reached this position or, failing that, has listed again. */
  catchUp(position: string | undefined): void {
    if (this.unserved) {
      this.endBackoff();
      return;
    }
    const lists = this.listsWanted + 1;
    this.target = { position, lists };
    this.notify();
    const relist = (): void => {
      if (this.current) return;
      this.listsWanted = Math.max(this.listsWanted, lists);
      this.attempt.abort();
    };
    if (position === undefined) relist();
    else setTimeout(relist, CATCH_UP_MS).unref();
  }

  /**
   * Drops a watch that has been silent for this long, and at most that often however many ask. Nothing is
   * missed: the next one resumes where it was.
   */
  reconnectIfSilentFor(ms: number): boolean {
    const now = performance.now();
    if (this.mustList || now - Math.max(this.lastContact, this.reconnectedAt) < ms) return false;
    this.reconnectedAt = now;
    this.attempt.abort();
    return true;
  }

  /** Lists again, unless a list is due anyway or has ended within this time. */
  relistIfOlderThan(ms: number): void {
    if (this.mustList || performance.now() - this.listedAt < ms) return;
    this.listsWanted++;
    this.notify();
    this.attempt.abort();
  }

  endBackoff(): void {
    if (this.activity === 'backingOff') this.attempt.abort();
  }

  /** The kind may be served now, or very soon. */
  noteCrdChange(): void {
    this.crdChangedAt = performance.now();
    if (this.unserved) this.endBackoff();
  }

  /** Whether it has a watch open. */
  get watching(): boolean {
    return this.activity === 'watching';
  }

  /**
   * Runs before a watch is resumed. The server would accept a version that it has yet to reach, and stay silent. So
   * would one that has lost etcd, and here it times out, which replaces the connection.
   */
  private async checkHistory(client: KubeClient): Promise<void> {
    const { version = '0' } = this;
    const serverVersion = await client.currentVersion(this.resource, this.options);
    if (versionReached(serverVersion, version)) return;
    this.log.warn(
      { version, serverVersion },
      'Resource versions went backwards, as after a restore of etcd; listing again',
    );
    this.listsWanted++;
    this.notify();
  }

  private async backOff(ms: number): Promise<void> {
    this.activity = 'backingOff';
    await sleep(jittered(ms), this.attempt.signal).catch(() => undefined);
  }

  private unservedRetryMs(): number {
    const sinceCrdChange = performance.now() - this.crdChangedAt;
    return sinceCrdChange < CRD_LAG_MS ? Math.max(sinceCrdChange, FIRST_RETRY_MS) : UNSERVED_RETRY_MS;
  }

  private get mustList(): boolean {
    return this.listsDone < this.listsWanted;
  }

  private async list(client: KubeClient): Promise<void> {
    const { pageSize = PAGE_SIZE } = this.options;
    const wanted = this.listsWanted;
    const number = ++this.listsBegun;
    const kept: T[] = [];
    let version = '';
    let newest = '0';
    let listed = 0;
    this.sink.begin();
    const keep = (object: T): T | undefined => {
      this.activity = 'listing';
      this.longestList = Math.max(this.longestList, ++listed);
      if (!versionReached(newest, object.metadata.resourceVersion)) newest = object.metadata.resourceVersion;
      return this.sink.keep(object);
    };
    for await (const page of client.pages(this.resource, { ...this.options, pageSize }, keep)) {
      version = page.resourceVersion;
      kept.push(...page.items);
    }
    if (this.unserved) this.log.info('The API server now serves the kind');
    this.unserved = false;
    this.sink.replace(kept);
    // A later list may hide a deletion, whose version is unknown.
    this.lastChange = this.version === undefined ? newest : version;
    this.listsDone = wanted;
    this.lastFullList = number;
    this.listedAt = performance.now();
    this.activity = 'asking';
    this.advance(version);
  }

  /** Returns whether the watch ran its full time, which shows that nothing was left to deliver. */
  private async watch(client: KubeClient): Promise<boolean> {
    const { silenceMs = SILENCE_MS } = this.options;
    const timeoutSeconds = Math.max(Math.floor(jittered(silenceMs * WATCH_SHARE_OF_SILENCE, 0.25) / 1000), 1);
    const dueAt = performance.now() + timeoutSeconds * 1000;
    const events = client.watch(this.resource, {
      ...this.options,
      resourceVersion: this.version,
      silenceMs,
      timeoutSeconds,
      onOpen: () => this.noteRecovery(),
    });
    for await (const { type, object } of events) {
      if (this.attempt.signal.aborted) return false;
      if (type === 'DELETED') this.sink.remove(object);
      else if (type !== 'BOOKMARK') this.sink.update(object);
      if (type !== 'BOOKMARK') this.lastChange = object.metadata.resourceVersion;
      this.advance(object.metadata.resourceVersion);
    }
    if (performance.now() < dueAt - CLOCK_DRIFT_MS) return false;
    this.lastContact = performance.now();
    return true;
  }

  private advance(version: string): void {
    this.version = version;
    this.lastContact = performance.now();
    this.notify();
  }

  private notify(failureChanged = false): void {
    this.progress.notify();
    if (this.current === this.wasCurrent && !failureChanged) return;
    this.wasCurrent = this.current;
    this.options.onStateChange?.();
  }

  private noteUnserved(): void {
    const hadFailed = this.failure !== undefined;
    if (!this.unserved && this.version !== undefined)
      this.log.info('The API server no longer serves the kind');
    this.unserved = true;
    this.failure = undefined;
    this.forbidden = false;
    this.target = undefined;
    this.listsWanted = this.listsDone + 1;
    // Like an empty list, this shows what became of every earlier write.
    this.lastFullList = ++this.listsBegun;
    this.sink.unserved();
    this.notify(hadFailed);
  }

  private noteFailure(error: unknown): void {
    if (isExpired(error)) {
      this.listsWanted++;
      this.log.info('The watch fell too far behind; listing again');
      this.notify();
      return;
    }
    // Etcd may be restored during an outage, and be past our version again by the time we are back.
    if (!this.watching && !this.mustList && isOutage(error)) this.listsWanted++;
    const failure = messageOf(error);
    this.forbidden = isForbidden(error);
    // A refusal does not say whether the kind is served.
    if (this.forbidden) this.unserved = false;
    // A namespace that is forbidden is reported once, and not for each kind.
    const quiet = failure === this.failure || (this.forbidden && this.options.namespace);
    this.log[quiet ? 'debug' : 'warn']({ error: failure }, 'The watch failed; retrying');
    this.failure = failure;
    this.notify(true);
    if (isTimeout(error)) this.options.onStall?.();
  }

  private noteRecovery(): void {
    this.activity = 'watching';
    if (this.failure === undefined) return;
    this.log.info('The watch works again');
    this.failure = undefined;
    this.forbidden = false;
    this.notify(true);
  }
}

/** No server is there, by its own absence or a load balancer's word. One that is merely slow must get no more lists. */
function isOutage(error: unknown): boolean {
  if (error instanceof ApiError) return error.code === 502 || error.code === 503;
  return error instanceof ConnectionError && !(error instanceof TimeoutError);
}

import { once } from 'node:events';
import { type IncomingMessage, request } from 'node:http';
import { join } from 'node:path';
import { json, text } from 'node:stream/consumers';
import { ETCD_SOCKET } from './flags.ts';
import type { State } from './state.ts';

/** Keys and values are in base64, and revisions are text, as etcd's JSON gateway has them. */
interface Entry {
  key: string;
  value?: string;
  mod_revision: string;
}

interface Answer {
  header: { revision: string };
  kvs?: Entry[];
}

/** What Kubernetes had stored at one moment, by key. */
export type Snapshot = Map<string, Entry>;

type Prefix = `${string}/`;

/** Writes past the API server, and so past every finalizer, webhook and policy. */
export class Etcd {
  constructor(private readonly state: State) {}

  async erase(prefix: Prefix): Promise<void> {
    const { kvs = [] } = await this.call('range', { ...rangeOf(prefix), keys_only: true });
    await this.delete(kvs.map(({ key }) => key));
  }

  async keys(prefix: Prefix): Promise<string[]> {
    const { kvs = [] } = await this.call('range', { ...rangeOf(prefix), keys_only: true });
    return kvs.map(({ key }) => atob(key));
  }

  async get(key: string): Promise<Buffer> {
    const value = (await this.call('range', { key: btoa(key) })).kvs?.[0]?.value;
    if (value === undefined) throw new Error(`etcd has no key ${key}`);
    return Buffer.from(value, 'base64');
  }

  async put(key: string, value: Buffer): Promise<void> {
    await this.call('put', { key: btoa(key), value: value.toString('base64') });
  }

  /** Forgets every revision so far. */
  async compact(): Promise<void> {
    // A watch may resume from just before the oldest revision kept, so move on by two.
    const put = { key: btoa('/tutti/filler'), value: '' };
    await this.call('put', put);
    await this.call('compaction', { revision: (await this.call('put', put)).header.revision });
  }

  async snapshot(): Promise<Snapshot> {
    const { kvs = [] } = await this.call('range', rangeOf('/registry/'));
    return new Map(kvs.map((entry) => [entry.key, entry]));
  }

  /** Undoes every change since the snapshot, whose revisions it updates. Returns the keys that had changed. */
  async restore(snapshot: Snapshot): Promise<string[]> {
    const { kvs = [] } = await this.call('range', { ...rangeOf('/registry/'), keys_only: true });
    const revisions = new Map(kvs.map((entry) => [entry.key, entry.mod_revision]));
    const altered = [...snapshot.values()].filter((entry) => revisions.get(entry.key) !== entry.mod_revision);
    const added = [...revisions.keys()].filter((key) => !snapshot.has(key));

    await this.delete(added);
    for (const entry of altered) {
      entry.mod_revision = (await this.call('put', { key: entry.key, value: entry.value })).header.revision;
    }
    return [...added, ...altered.map(({ key }) => key)].map((key) => atob(key));
  }

  /**
   * One revision for each key. A watch that is cut off resumes after its last revision, and would miss the rest of
   * a shared one. The API server's own informers then stay stale, and its repair of IPAddresses loops for ever.
   */
  private async delete(keys: readonly string[]): Promise<void> {
    for (const key of keys) await this.call('deleterange', { key });
  }

  private async call(method: string, body: object): Promise<Answer> {
    const outgoing = request({
      socketPath: etcdSocket(this.state),
      method: 'POST',
      path: `/v3/kv/${method}`,
      agent: false,
      signal: AbortSignal.timeout(30_000),
    }).end(JSON.stringify(body));
    const [response] = (await once(outgoing, 'response')) as [IncomingMessage];
    if (response.statusCode !== 200) throw new Error(`etcd refused ${method}: ${await text(response)}`);
    return (await json(response)) as Answer;
  }
}

export function etcdSocket(state: State): string {
  return join(state.folder, ETCD_SOCKET);
}

function rangeOf(prefix: Prefix): { key: string; range_end: string } {
  // "0" is the character after "/".
  return { key: btoa(prefix), range_end: btoa(prefix.replace(/\/$/, '0')) };
}

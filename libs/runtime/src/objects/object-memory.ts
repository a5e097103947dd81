import type { KubeObject } from '@tutti/kube';
import { LRUCache } from 'lru-cache';

/** What a reconciler notes about objects and can afford to lose. A note that is not opened for a while goes. */
export class ObjectMemory<T extends object> {
  private readonly notes: LRUCache<string, T>;

  constructor(
    forgetAfterMs: number,
    private readonly create: () => T,
  ) {
    this.notes = new LRUCache({ ttl: forgetAfterMs, ttlAutopurge: true });
  }

  find({ metadata }: KubeObject): T | undefined {
    return this.notes.get(metadata.uid);
  }

  /** The note, made if need be. This keeps it from being forgotten. */
  open(object: KubeObject): T {
    const note = this.find(object) ?? this.create();
    this.notes.set(object.metadata.uid, note);
    return note;
  }

  forget({ metadata }: KubeObject): void {
    this.notes.delete(metadata.uid);
  }
}

import type { Labels } from '@tutti/kube';
import type { AffinityTerm } from './affinity-term.ts';
import { labelOf, requiredLabels } from './labels.ts';
import type { CutPart, Occupant, OccupantLookup } from './view.ts';

/** Only the label keys that selectors have lately asked for are indexed, since many labels are unique to a pod. */
const MAX_INDEXED_LABELS = 16;
const ANY_LABEL = '';

/** Most keys have one item, which is kept without a set around it. */
class SetMap<T extends object> {
  private readonly entries = new Map<string, T | Set<T>>();

  get(key: string): Iterable<T> | undefined {
    const entry = this.entries.get(key);
    return entry === undefined || entry instanceof Set ? entry : [entry];
  }

  toggle(key: string | undefined, item: T, isIn: boolean): void {
    if (key === undefined) return;
    const entry = this.entries.get(key);
    if (entry instanceof Set) {
      if (isIn) entry.add(item);
      else if (entry.delete(item) && entry.size === 0) this.entries.delete(key);
    } else if (!isIn) {
      if (entry === item) this.entries.delete(key);
    } else if (entry !== item) {
      this.entries.set(key, entry ? new Set([entry, item]) : item);
    }
  }
}

export class OccupantIndex implements OccupantLookup {
  private readonly byKey = new Map<string, Occupant>();
  private readonly byNode = new SetMap<Occupant>();
  private readonly byNamespace = new SetMap<Occupant>();
  private readonly byGroup = new SetMap<Occupant>();
  private readonly byLabel = new Map<string, SetMap<Occupant>>();
  private readonly byCut = new SetMap<Occupant>();
  private readonly byTerm = new SetMap<Occupant>();
  private readonly terms = new Map<string, AffinityTerm>();
  /** Each term under one label that it insists on. */
  private readonly termsByLabel = new SetMap<AffinityTerm>();

  set(key: string, occupant: Occupant | undefined): void {
    const before = this.byKey.get(key);
    if (before) this.index(before, false);
    if (!occupant) this.byKey.delete(key);
    else this.byKey.set(key, occupant);
    if (occupant) this.index(occupant, true);
  }

  keys(): Iterable<string> {
    return this.byKey.keys();
  }

  occupant(key: string): Occupant | undefined {
    return this.byKey.get(key);
  }

  occupants(): Iterable<Occupant> {
    return this.byKey.values();
  }

  occupantsOf(node: string): Iterable<Occupant> {
    return this.byNode.get(node) ?? [];
  }

  occupantsIn(namespace: string): Iterable<Occupant> {
    return this.byNamespace.get(namespace) ?? [];
  }

  occupantsOfGroup(group: string): Iterable<Occupant> {
    return this.byGroup.get(group) ?? [];
  }

  occupantsLabelled(key: string, value: string): Iterable<Occupant> {
    let index = this.byLabel.get(key);
    if (!index) {
      index = new SetMap();
      for (const occupant of this.byKey.values()) index.toggle(labelOf(occupant, key), occupant, true);
    }
    // A map keeps the order of insertion, so its first key is the one least recently used.
    this.byLabel.delete(key);
    this.byLabel.set(key, index);
    const [oldest = key] = this.byLabel.keys();
    if (this.byLabel.size > MAX_INDEXED_LABELS) this.byLabel.delete(oldest);
    return index.get(value) ?? [];
  }

  antiAffinityTerms(labels: Labels): Iterable<AffinityTerm> {
    if (this.terms.size === 0) return [];
    const pairs = Object.entries(labels).map(([key, value]) => `${key}=${value}`);
    return [ANY_LABEL, ...pairs].flatMap((pair) => [...(this.termsByLabel.get(pair) ?? [])]);
  }

  occupantsWithTerm({ id }: AffinityTerm): Iterable<Occupant> {
    return this.byTerm.get(id) ?? [];
  }

  occupantsWithCut(part: CutPart): Iterable<Occupant> {
    return this.byCut.get(part) ?? [];
  }

  private index(occupant: Occupant, isIn: boolean): void {
    this.byNode.toggle(occupant.node, occupant, isIn);
    this.byNamespace.toggle(occupant.namespace, occupant, isIn);
    this.byGroup.toggle(occupant.group, occupant, isIn);
    for (const part of occupant.cut ?? []) this.byCut.toggle(part, occupant, isIn);
    for (const [key, index] of this.byLabel) index.toggle(labelOf(occupant, key), occupant, isIn);
    for (const own of occupant.antiAffinity ?? []) {
      const term = this.terms.get(own.id) ?? own;
      this.byTerm.toggle(term.id, occupant, isIn);
      const isHeld = this.byTerm.get(term.id) !== undefined;
      if (isHeld) this.terms.set(term.id, term);
      else this.terms.delete(term.id);
      const label = term.selector && requiredLabels(term.selector).at(-1);
      for (const pair of label?.values.map((value) => `${label.key}=${value}`) ?? [ANY_LABEL])
        this.termsByLabel.toggle(pair, term, isHeld);
    }
  }
}

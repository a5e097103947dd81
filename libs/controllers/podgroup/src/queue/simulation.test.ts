// Random arrivals, ends, preemptions and restarts against the real queue, with what must hold after each.
import { afterEach, beforeEach, expect, jest, test } from '@jest/globals';
import { isDeleting } from '@tutti/kube';
import fc from 'fast-check';
import { modelNode } from '../../test/model-cluster.ts';
import { ModelQueue } from '../../test/model-queue.ts';
import { requestsOf, timesIn } from '../cluster/resources.ts';
import { sumOf } from '../placement/collections.ts';

beforeEach(() => void jest.useFakeTimers());
afterEach(() => void jest.useRealTimers());

const upTo = (max: number, min = 0): fc.Arbitrary<number> => fc.integer({ min, max });
const steps = fc.record({
  does: fc.constantFrom('add', 'add', 'add', 'run', 'end', 'end', 'terminate', 'restart'),
  pick: upTo(99),
  size: upTo(4, 1),
  gpu: upTo(4, 1),
  priority: upTo(2),
  preemptionPolicy: fc.constantFrom(undefined, undefined, undefined, 'Never'),
  restartPolicy: fc.constantFrom('Never', 'Never', 'Never', 'Always'),
  pauseMs: fc.constantFrom(0, 21, 45, 400, 400),
});
type Step = typeof steps extends fc.Arbitrary<infer Value> ? Value : never;

class Simulation {
  readonly model: ModelQueue;
  private readonly names = new Set<string>();
  private readonly nodes: string[];

  constructor(gpus: readonly number[]) {
    this.nodes = gpus.map((_, index) => `n${index}`);
    this.model = new ModelQueue(gpus.map((gpu, index) => modelNode(`n${index}`, { gpu })));
  }

  take({ does, pick, size, gpu, pauseMs, ...spec }: Step, arrival: number): void {
    const { model, names, nodes } = this;
    const [name, node] = [`w${arrival}`, nodes[pick % nodes.length] ?? ''];
    const other = [...names][pick % names.size] ?? '';
    if (does === 'add') model.add(name, size, { arrival, requests: { gpu }, spec });
    if (does === 'run' && timesIn(model.cluster.view().freeOn(node), this.needOf(gpu)) > 0)
      model.run(name, node, gpu, spec);
    if (model.podsOf(name).length > 0) names.add(name);
    if (does === 'end') this.end(other);
    if (does === 'terminate' && !this.waiting().includes(other)) model.terminate(other);
    if (does === 'restart') {
      jest.clearAllTimers();
      model.restart();
      for (const group of model.groups.keys()) model.reconcile(group);
    }
    this.wait(pauseMs);
  }

  /** No node is overfull, and no pod is evicted twice or without the rest of its gang. */
  wait(ms: number): void {
    const { model } = this;
    jest.advanceTimersByTime(ms);
    const view = model.cluster.view();
    const placed = view.withoutAll(({ state }) => state === 'nominated');
    expect(this.nodes.filter((node) => (placed.freeOn(node).gpu ?? 0) < 0)).toEqual([]);
    expect(model.evicted).toEqual([...new Set(model.evicted)]);
    for (const name of this.names) expect(new Set(model.podsOf(name).map(isDeleting)).size).toBe(1);
    expect(model.errors).toEqual([]);
  }

  /** Lets the terminating pods go. It is over before messages are brought up to date, which would hide a lost wake. */
  settle(): void {
    for (let going = ['']; going.length > 0;) {
      for (const name of going) this.end(name);
      this.wait(200);
      going = [...this.names].filter((name) => this.model.podsOf(name).some(isDeleting));
    }
  }

  /** The waiting gangs that fit, by preemption too, with no gang ahead that keeps its place. */
  overlooked(): string[] {
    const { model } = this;
    const waiting = this.waiting();
    const keeper = waiting.findIndex((name) => !/DoesNotFit|no end/.test(model.says(name) ?? ''));
    return waiting.slice(0, keeper < 0 ? undefined : keeper + 1).filter((name) => {
      const { spec = {} } = model.groups.get(name) ?? {};
      const pods = model.podsOf(name);
      const below = spec.preemptionPolicy === 'Never' ? -Infinity : (spec.priority ?? 0);
      const view = model.cluster
        .view()
        .withoutAll(({ state, priority, key }) =>
          state === 'nominated'
            ? key.includes(`/${name}-`) || priority < (spec.priority ?? 0)
            : priority < below,
        );
      const need = requestsOf(pods[0]?.spec ?? { containers: [] });
      return sumOf(this.nodes, (node) => timesIn(view.freeOn(node), need)) >= pods.length;
    });
  }

  /** In the order of the queue. */
  waiting(): string[] {
    return [...this.model.groups.values()]
      .filter(({ isReleased }) => !isReleased)
      .sort((a, b) => (b.spec?.priority ?? 0) - (a.spec?.priority ?? 0))
      .map(({ name }) => name);
  }

  /** Ends all that runs. False if nothing did. */
  drain(): boolean {
    const waiting = this.waiting();
    const running = [...this.names].filter((name) => !waiting.includes(name));
    for (const name of running) this.end(name);
    return running.length > 0;
  }

  private end(name: string): void {
    if (this.names.delete(name)) this.model.end(name);
  }

  private needOf(gpu: number): ReturnType<typeof requestsOf> {
    return requestsOf({ containers: [{ name: 'main', resources: { requests: { gpu: String(gpu) } } }] });
  }
}

test('room is promised once, no gang that fits is overlooked, and the queue comes to rest', () => {
  const gpus = fc.array(fc.constantFrom(2, 4, 8), { minLength: 1, maxLength: 4 });
  const property = fc.property(gpus, fc.array(steps, { maxLength: 30, size: 'max' }), (nodes, script) => {
    jest.clearAllTimers();
    const simulation = new Simulation(nodes);
    const { model } = simulation;
    for (const [index, step] of script.entries()) simulation.take(step, index);
    simulation.settle();
    expect(simulation.overlooked()).toEqual([]);

    simulation.wait(60_000);
    simulation.settle();
    simulation.wait(60_000);
    const counts = { ...model.counts };
    simulation.wait(600_000);
    expect(model.counts).toEqual(counts);

    while (simulation.drain()) {
      simulation.settle();
      expect(simulation.overlooked()).toEqual([]);
    }
    simulation.wait(60_000);
    for (const name of simulation.waiting()) expect(model.says(name)).toMatch(/^DoesNotFit/);
  });
  fc.assert(property, { seed: 1, numRuns: 40 });
});

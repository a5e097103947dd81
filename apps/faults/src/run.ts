import { ApiError, ConnectionError, isDeleting, messageOf, type Node, sleep } from '@tutti/kube';
import { eventually, type Exchange, type Verdict } from '@tutti/testing';
import type { Dice } from './dice.ts';
import { surplusPod, type Violation, whyHalted } from './invariants.ts';
import type { AnyObject } from './kinds.ts';
import { DECOY, Halted, type Plot } from './plot.ts';
import type { Scenario, Step } from './scenarios/scenario.ts';
import { differences, outlineOf, type State, stateOf } from './state.ts';

export interface Checkpoint {
  state: State;
  podsMade: number;
}

/** What a scenario's clean run did. */
export interface Reference {
  scenario: Scenario;
  /** After each step. */
  checkpoints: Checkpoint[];
  /** Such as `roll: POST pods #2`. */
  writes: string[];
}

/** A request of the manager about one run's objects. */
export interface Attempt {
  isWrite: boolean;
  /** Its name in `Reference.writes`, should it be the next to be applied. */
  name(): string;
  /** Lets it through to the API server, and returns whether that did as asked. */
  apply(): Promise<boolean>;
}

/** Stands between the manager and one run's objects. */
export interface Saboteur {
  meddle(attempt: Attempt): Promise<Verdict>;
  /** Whether it is keeping the run from going on. */
  readonly isHolding?: boolean;
}

const MOVES = 8;
const LONGEST_PAUSE_MS = 400;

/** One scenario, played once, with its invariants checked at every change. */
export class Run {
  violation: Violation | undefined;
  saboteur: Saboteur | undefined;
  /** With these, the scenario's mischief is played too. */
  mischiefDice: Dice | undefined;
  /** Undoes part of the present step, once that is done. The step is then played again. */
  rewind: (() => Promise<void>) | undefined;
  /** For objects that have lost their status for good: a step must be done, and leave the clean run's objects and facts. */
  isJudgedByOutline = false;
  /** How many pods the fault has destroyed. They may be made again. */
  podsDestroyed = 0;
  /** How often the fault has hit it. */
  strikes = 0;
  /** For a fault at chosen writes. A run may get by without one of them, as when two status writes merge. */
  plannedStrikes = 0;
  ended = false;
  readonly writes: string[] = [];
  private step = 'prepare';
  private maxPods = Infinity;
  private maxPodsMade = Infinity;
  private cleared = false;
  private readonly bystanders = new Map<string, string>();
  private known?: { version: number; state: State };

  constructor(
    readonly scenario: Scenario,
    readonly plot: Plot,
  ) {
    plot.onWait = () => {
      this.check();
      if (this.violation) throw new Halted(this.violation.detail);
      return this.saboteur?.isHolding ?? false;
    };
  }

  /** For the clean run. Returns once the step, if it has one of that number, seems done. */
  async takeStep(index: number): Promise<void> {
    const step = this.scenario.steps[index];
    if (!step) return;
    await this.guarded(async () => {
      if (this.step !== step.name) await this.begin(step);
      await this.plot.until('the step to be done', () => step.isDone(this.plot));
    });
  }

  get checkpoint(): Checkpoint {
    return { state: this.state, podsMade: this.plot.podsMade };
  }

  async replay({ checkpoints }: Reference): Promise<void> {
    let wanted: State = [];
    let podsOfMischief = 0;
    const play = async (): Promise<void> => {
      for (const [index, step] of this.scenario.steps.entries()) {
        const { state = [], podsMade = 0 } = checkpoints[index] ?? {};
        const dice = step.name === this.scenario.mischief.during ? this.mischiefDice : undefined;
        wanted = state;
        this.maxPodsMade = dice ? Infinity : podsMade + podsOfMischief;
        await this.begin(step);
        if (dice) await this.makeMischief(dice);
        await this.reach(step, state);
        const { rewind } = this;
        this.rewind = undefined;
        if (rewind) {
          await rewind();
          await this.begin(step);
          await this.reach(step, state);
        }
        if (dice) podsOfMischief = this.plot.podsMade - podsMade;
      }
    };
    await this.guarded(play, () => wanted).finally(() => (this.ended = true));
  }

  /** Call it once the manager is at rest: nothing may have come back since the last step. */
  async conclude(): Promise<void> {
    this.check();
    if (this.state.length > 0) this.fail({ invariant: whyHalted(this.plot), detail: this.state.join('\n') });
    this.cleared = true;
    await this.plot.clear();
  }

  /** Only the first counts, since the rest may follow from it. */
  fail({ invariant, detail }: Violation): void {
    if (!this.cleared) this.violation ??= { invariant, detail: `in "${this.step}": ${detail}` };
  }

  observe(object: AnyObject, gone: boolean): void {
    const { kind, metadata } = object;
    if (kind === 'Node' && metadata.name === this.scenario.drains?.(this.plot)) {
      const { spec }: Node = object;
      this.plot.isCordoned = spec?.unschedulable === true;
      return;
    }
    if (kind !== 'Node' && !metadata.name.endsWith(DECOY) && metadata.name !== 'default') {
      this.plot.observe(object, gone);
      this.check();
      return;
    }
    const first = this.bystanders.get(metadata.uid) ?? metadata.resourceVersion;
    this.bystanders.set(metadata.uid, first);
    if (gone || isDeleting(object) || first !== metadata.resourceVersion)
      this.fail({ invariant: 'foreign object touched', detail: `${kind} ${metadata.name} has changed` });
  }

  async intercept({ request: { method, path }, forward }: Exchange): Promise<Verdict> {
    const isWrite = method !== 'GET';
    if (isWrite && path.includes(DECOY))
      this.fail({ invariant: 'foreign object touched', detail: `${method} ${path}` });
    const [plural, objectName = '', subresource] = path
      .replace(/^\/(api|apis\/[^/]+)\/[^/]+\/(namespaces\/[^/]+\/)?/, '')
      .split('/');
    const stem = `${this.step}: ${method} ${plural ?? ''}${subresource ? `/${subresource}` : ''} #`;
    const name = (): string => stem + String(this.writes.filter((each) => each.startsWith(stem)).length + 1);
    let applied: Promise<boolean> | undefined;
    const apply = (): Promise<boolean> =>
      (applied ??= forward().then((code) => {
        if (isWrite && code < 300) this.writes.push(name());
        if (method === 'DELETE' && plural === 'pods' && code < 300) this.plot.podsDeleted.push(objectName);
        return code < 300;
      }));
    const verdict = (await this.saboteur?.meddle({ isWrite, name, apply })) ?? 'relay';
    if (verdict === 'relay') await apply();
    return verdict;
  }

  private get state(): State {
    const { version, objects, id } = this.plot;
    if (this.known?.version !== version) this.known = { version, state: stateOf(objects, id) };
    return [...this.known.state, ...(this.scenario.facts?.(this.plot) ?? [])];
  }

  private check(): void {
    const { podsMade } = this.plot;
    const violation = surplusPod(this.plot, this.maxPods) ?? this.scenario.check?.(this.plot);
    if (violation) this.fail(violation);
    if (podsMade > this.maxPodsMade + this.podsDestroyed)
      this.fail({
        invariant: 'surplus pod',
        detail: `${podsMade} pods were made, not ${this.maxPodsMade + this.podsDestroyed}`,
      });
  }

  private async begin(step: Step): Promise<void> {
    this.step = step.name;
    this.maxPods = step.maxPods;
    const failure = await eventually(() =>
      step.act(this.plot).then(
        () => undefined,
        (error: unknown) => {
          if (isOutage(error)) throw error;
          return error as Error;
        },
      ),
    );
    if (failure) throw failure;
  }

  private reach(step: Step, state: State): Promise<void> {
    return this.plot.until("the clean run's state", () =>
      this.isJudgedByOutline
        ? step.isDone(this.plot) && differences(outlineOf(state), outlineOf(this.state)).length === 0
        : differences(state, this.state).length === 0,
    );
  }

  private async makeMischief(dice: Dice): Promise<void> {
    const { mischief } = this.scenario;
    this.maxPods = mischief.maxPods;
    for (let move = 0; move < MOVES; move++) {
      // The pauses are part of the input: they decide how much of a move the manager has dealt with.
      await sleep(dice.below(LONGEST_PAUSE_MS));
      await dice.pick(mischief.moves)(this.plot, dice.fork(move));
      this.strikes++;
    }
    await mischief.repent(this.plot);
  }

  private async guarded(play: () => Promise<void>, wanted = (): State => []): Promise<void> {
    try {
      await play();
    } catch (error) {
      if (!(error instanceof Halted)) throw error;
      const detail = [messageOf(error), ...differences(wanted(), this.state)].join('\n');
      this.fail({ invariant: whyHalted(this.plot), detail });
    }
  }
}

/** An API server that is starting knows neither roles nor custom kinds yet. */
function isOutage(error: unknown): boolean {
  return (
    error instanceof ConnectionError ||
    (error instanceof ApiError && (error.code >= 429 || [403, 404].includes(error.code)))
  );
}

// The CEL selectors of device requests and classes. Loaded only in a cluster that has a DeviceClass.
import { isDeepStrictEqual } from 'node:util';
import { type ASTNode, Environment, EvaluationError, serialize } from '@marcbachmann/cel-js';
import { parseQuantity } from '@tutti/kube';
import type { Device } from './device-tallies.ts';
import { costOf } from './selector-cost.ts';

export interface DeviceSelector {
  /** Of one test, in steps. */
  cost: number;
  /** `fails` where the scheduler's evaluation fails too, and `unknown` where only this one may. */
  test(device: Device): boolean | 'fails' | 'unknown';
}

/** Undefined for an expression that cannot be evaluated here. */
export type CompileSelector = (expression: string) => DeviceSelector | undefined;

type ByDomain = Map<string, Map<string, unknown>>;

const MAX_COST = 5_000;

class Quantity {
  readonly value: number;

  constructor(text: string) {
    const value = parseQuantity(text);
    if (value === undefined) throw new RangeError('not a quantity');
    this.value = value;
  }

  compareTo(other: Quantity): number {
    return Math.sign(this.value - other.value);
  }
}

class Semver {
  constructor(private readonly text: string) {}

  /** Major, minor or patch. */
  part(index: number): number {
    const digits = /^(\d+)\.(\d+)\.(\d+)(?:[-+]|$)/.exec(this.text)?.[index + 1];
    if (digits === undefined) throw new RangeError('not a semantic version');
    return Number(digits);
  }

  compareTo(other: Semver): number {
    const difference = [0, 1, 2].map((index) => this.part(index) - other.part(index)).find(Boolean);
    if (difference) return Math.sign(difference);
    const [mine, theirs] = [this, other].map(({ text }) => /^[\d.]+-([^+]+)/.exec(text)?.[1]);
    if (mine === theirs) return 0;
    if (mine && theirs) throw new RangeError('pre-releases are not compared');
    return mine ? -1 : 1;
  }
}

const environment = new Environment({ enableOptionalTypes: true })
  .registerVariable('device', 'map')
  .registerType('Quantity', Quantity)
  .registerType('Semver', Semver)
  .registerFunction(
    'ofDomain(dyn, string): map',
    (all: ByDomain, domain: string) => all.get(domain) ?? new Map(),
  )
  .registerFunction('quantity(string): Quantity', (text: string) => new Quantity(text))
  .registerFunction('semver(string): Semver', (text: string) => new Semver(text));
for (const type of ['Quantity', 'Semver']) {
  const compare = (a: Quantity & Semver, b: Quantity & Semver): number => a.compareTo(b);
  type Both = Parameters<typeof compare>;
  environment
    .registerFunction(`${type}.compareTo(${type}): int`, (...both: Both) => BigInt(compare(...both)))
    .registerFunction(`${type}.isGreaterThan(${type}): bool`, (...both: Both) => compare(...both) > 0)
    .registerFunction(`${type}.isLessThan(${type}): bool`, (...both: Both) => compare(...both) < 0)
    .registerOperator(`${type} == ${type}`, (...both: Both) => compare(...both) === 0);
}
for (const [index, name] of ['major', 'minor', 'patch'].entries()) {
  environment.registerFunction(`Semver.${name}(): int`, (version: Semver) => BigInt(version.part(index)));
}

export function compileSelector(expression: string): DeviceSelector | undefined {
  try {
    const rewritten = rewrite(environment.parse(expression).ast) as ASTNode;
    const cost = costOf(rewritten);
    if (cost > MAX_COST) return undefined;
    const evaluate = environment.parse(serialize(rewritten));
    // Writing it out must not have changed its meaning, as a lost pair of brackets would.
    if (!isDeepStrictEqual(rewrite(evaluate.ast), rewritten)) return undefined;
    return { cost, test: (device) => outcomeOf(() => evaluate({ device: inputOf(device) })) };
  } catch {
    return undefined;
  }
}

function outcomeOf(evaluate: () => unknown): ReturnType<DeviceSelector['test']> {
  try {
    const result = evaluate();
    return typeof result === 'boolean' ? result : 'unknown';
  } catch (error) {
    return error instanceof EvaluationError && error.code === 'no_such_key' ? 'fails' : 'unknown';
  }
}

/**
 * Says two things in a way that the library understands: it takes no `has()` after an index, and to Kubernetes a
 * domain that a device lacks is an empty map. It also makes patterns cheaper.
 */
function rewrite(part: unknown): unknown {
  if (Array.isArray(part)) return part.map(rewrite);
  if (typeof part !== 'object' || part === null || !('op' in part)) return part;
  const node = part as ASTNode;
  const literal = (args: string): object => ({ op: 'value', args });
  const tested = node.op === 'call' && node.args[0] === 'has' ? node.args[1][0] : undefined;
  if (tested?.op === '.') return { op: 'in', args: [literal(tested.args[1]), rewrite(tested.args[0])] };
  if ((node.op === '[]' || node.op === '.') && isByDomain(node.args[0])) {
    const domain = node.op === '.' ? literal(node.args[1]) : rewrite(node.args[1]);
    return { op: 'call', args: ['ofDomain', [rewrite(node.args[0]), domain]] };
  }
  if (node.op === 'rcall' && node.args[0] === 'matches') {
    const [, text, [pattern]] = node.args;
    if (pattern?.op === 'value' && typeof pattern.args === 'string')
      return { op: 'rcall', args: ['matches', rewrite(text), [literal(withoutPadding(pattern.args))]] };
  }
  return { op: node.op, args: rewrite(node.args) };
}

/** `^.*a100.*$`, as NVIDIA's examples have it, finds in one line of text what `a100` finds. */
function withoutPadding(pattern: string): string {
  return pattern.replace(/^\^?\.\*(?!\?)/, '').replace(/(?<!\\)\.\*\$?$/, '');
}

function isByDomain({ op, args }: ASTNode): boolean {
  return op === '.' && args[0].args === 'device' && ['attributes', 'capacity'].includes(args[1]);
}

/** Most selectors read only the driver, so the rest is worked out on demand. */
function inputOf({ driver, attributes, capacity, isShareable }: Device): object {
  return {
    driver,
    allowMultipleAllocations: isShareable,
    get attributes(): ByDomain {
      return byDomain(driver, attributes, ({ int, bool, string, version }) => {
        if (version !== undefined) return new Semver(version);
        return int === undefined ? (bool ?? string ?? unsupported()) : BigInt(int);
      });
    },
    get capacity(): ByDomain {
      return byDomain(driver, capacity, ({ value }) => new Quantity(value));
    },
  };
}

function unsupported(): never {
  throw new TypeError('an attribute of an unknown type');
}

/** A name with no domain is in the driver's. */
function byDomain<T>(
  driver: string,
  named: Record<string, T> = {},
  convert: (value: T) => unknown,
): ByDomain {
  const domains: ByDomain = new Map();
  for (const [name, value] of Object.entries(named)) {
    const slash = name.indexOf('/');
    const domain = slash < 0 ? driver : name.slice(0, slash);
    domains.set(
      domain,
      (domains.get(domain) ?? new Map<string, unknown>()).set(name.slice(slash + 1), convert(value)),
    );
  }
  return domains;
}

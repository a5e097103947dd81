// The CEL library sets no limit to an evaluation, and uses JavaScript's regular expressions, which can backtrack for
// ever. So only expressions whose work can be bounded beforehand are evaluated.
import type { ASTNode } from '@marcbachmann/cel-js';

/** No attribute is longer, and no device has more attributes. */
const MAX_LENGTH = 64;

/** None of them makes a value larger. */
const FUNCTIONS = new Set([
  ...['has', 'size', 'int', 'double', 'dyn', 'bind', 'hasValue', 'value', 'orValue', 'ofDomain'],
  ...['contains', 'startsWith', 'endsWith', 'lowerAscii', 'upperAscii'],
  ...['quantity', 'semver', 'compareTo', 'isGreaterThan', 'isLessThan', 'major', 'minor', 'patch'],
]);
const LOOPS = new Set(['all', 'exists', 'exists_one', 'filter']);

/** A rough bound on the steps of one evaluation. Infinite if there is none. */
export function costOf(node: ASTNode): number {
  switch (node.op) {
    case 'value':
      return typeof node.args === 'string' && node.args.length > MAX_LENGTH ? Infinity : 1;
    case 'id':
      return 1;
    case '.':
    case '.?':
      return 1 + costOf(node.args[0]);
    case '!_':
    case '-_':
      return 1 + costOf(node.args);
    case 'map':
      return Infinity;
    case 'list':
      // Nested lists could double with each `cel.bind`.
      return node.args.length <= MAX_LENGTH && node.args.every(({ op }) => op === 'value')
        ? sum(node.args)
        : Infinity;
    case '+':
      return node.args.some(isNumber) ? sum(node.args) : Infinity;
    case 'call':
      return FUNCTIONS.has(node.args[0]) ? sum(node.args[1]) : Infinity;
    case 'rcall': {
      const [name, receiver, args] = node.args;
      if (LOOPS.has(name)) return costOf(receiver) + MAX_LENGTH * sum(args);
      if (name === 'matches') return costOf(receiver) + patternCost(args[0]);
      return FUNCTIONS.has(name) ? sum([receiver, ...args]) : Infinity;
    }
    default:
      return sum(node.args);
  }
}

function sum(nodes: readonly ASTNode[]): number {
  return nodes.reduce((total, node) => total + costOf(node), 1);
}

function isNumber({ op, args }: ASTNode): boolean {
  return op === 'value' && (typeof args === 'bigint' || typeof args === 'number');
}

/** Each repetition and each choice multiplies the ways to match. */
function patternCost(node: ASTNode | undefined): number {
  if (node?.op !== 'value' || typeof node.args !== 'string') return Infinity;
  const pattern = node.args;
  const repeatsGroup = /\)[*+{]/.test(pattern);
  const differsFromRe2 = /\(\?[^:]|\[:|\\[^\Wdwsb]/.test(pattern);
  if (repeatsGroup || differsFromRe2) return Infinity;
  const count = (symbols: RegExp): number => pattern.match(symbols)?.length ?? 0;
  return pattern.length + 32 ** count(/[*+{]/g) * 2 ** count(/[?|]/g);
}

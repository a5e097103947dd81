import { DeviceCatalog } from './device-catalog.ts';
import { compileSelector } from './device-selector.ts';
import { type Device, SLICES } from './device-tallies.ts';
import { deviceSlice } from '../../../test/claims-fixtures.ts';
import { put } from '../../../test/model-claims.ts';

const DEVICE: Device = {
  id: 'gpu.example.com/pool/first',
  driver: 'gpu.example.com',
  attributes: {
    model: { string: 'A100-SXM4' },
    index: { int: 3 },
    healthy: { bool: false },
    firmware: { version: '1.10.0' },
    'bus.example.com/root': { string: 'pci0' },
  },
  capacity: { memory: { value: '40Gi' } },
  reach: undefined,
  bindsToNode: false,
  isShareable: false,
};
const OWN = 'device.attributes["gpu.example.com"]';
const MEMORY = 'device.capacity["gpu.example.com"].memory';

test.each([
  ['device.driver == "gpu.example.com"', true],
  ["device.driver != 'gpu.example.com'", false],
  [`${OWN}.index + 1 > 3 && !${OWN}.healthy`, true],
  [`${OWN}.index in [1, 2]`, false],
  [`${OWN}["model"].startsWith("A100")`, true],
  [`${OWN}.model.lowerAscii().matches("^.*(a|h)100.*$")`, true],
  [`${OWN}.model.matches("^.*(B200|H200|H100|A100).*$")`, true],
  [`${OWN}.model.matches("^100.*$")`, false],
  [`${OWN}.model.matches("^.*A100$")`, false],
  [`${OWN}.model.matches("A100\\\\.*$")`, false],
  ['device.attributes["bus.example.com"].root == "pci0"', true],
  [`has(${OWN}.model)`, true],
  [`!has(${OWN}.root)`, true],
  ['has(device.attributes["other.example.com"].model)', false],
  ['"other.example.com" in device.attributes', false],
  [`${OWN}.?cores.orValue(8) == 8`, true],
  [`cel.bind(gpu, ${OWN}, gpu.index == 3 && has(gpu.model))`, true],
  [`["H100", "A100"].exists(name, ${OWN}.model.contains(name))`, true],
  [`${MEMORY}.compareTo(quantity("40G")) > 0`, true],
  [`${MEMORY} == quantity("40960Mi")`, true],
  [`${MEMORY}.isGreaterThan(quantity("40Gi"))`, false],
  [`${OWN}.firmware.isGreaterThan(semver("1.9.0"))`, true],
  [`${OWN}.firmware.isLessThan(semver("1.10.0-rc.1"))`, false],
  [`${OWN}.firmware.minor() == 10`, true],
  [`${OWN}.cores == 8 || ${OWN}.index == 3`, true],
  [`(${OWN}.index == 3 || false) && false`, false],
  [`${OWN}.cores == 8`, 'fails'],
  [`${OWN}.constructor == 8`, 'fails'],
  [`${OWN}.model`, 'unknown'],
])('%s gives %s', (expression, outcome) => {
  expect(compileSelector(expression)?.test(DEVICE)).toBe(outcome);
});

test.each([
  ['a syntax error', 'device.driver =='],
  ['an unknown function', 'url(device.driver).getHost() == ""'],
  ['a pattern that backtracks', 'device.driver.matches("^(.*)*x$")'],
  ['a pattern with many repetitions', 'device.driver.matches(".*.*.*.*.*.*x")'],
  ['a pattern that is not a literal', 'device.driver.matches(device.driver)'],
  ['a pattern that JavaScript reads differently', 'device.driver.matches("[[:alpha:]]")'],
  ['nested loops', `${OWN}.all(a, ${OWN}.all(b, ${OWN}.all(c, true)))`],
  ['a value that doubles', 'cel.bind(a, device.driver + device.driver, cel.bind(b, a + a, b == ""))'],
])('an expression with %s is not evaluated', (_, expression) => {
  expect(compileSelector(expression)).toBeUndefined();
});

test('what exceeds the budget of one search is taken to match, and is evaluated by a later one', () => {
  const slices = SLICES.create();
  for (const node of ['a', 'b']) put(slices, deviceSlice('gpu', node, 1));
  const catalog = new DeviceCatalog(slices, compileSelector);
  const first = catalog.select(['false'], { steps: 2 });
  expect([[...first.byNode.keys()], first.unjudged.length]).toEqual([['b'], 1]);
  const second = catalog.select(['false'], { steps: 2 });
  expect([second.byNode.size, second.unjudged]).toEqual([0, []]);
});

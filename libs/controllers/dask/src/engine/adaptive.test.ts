import { Cooldown, share } from './adaptive.ts';

test.each<[string, number, [number, number, number?][], number[]]>([
  ['nothing to do', 0, [[0, 5]], [0]],
  ['the minimum holds', 0, [[2, 5]], [2]],
  ['the maximum holds', 1e9, [[0, 5]], [5]],
  ['other groups cover more than the target', -3, [[0, 5]], [0]],
  ['a pod with two workers counts twice', 5, [[0, 9, 2]], [3]],
  [
    "a later group's minimum counts first",
    4,
    [
      [0, 9],
      [3, 9],
    ],
    [1, 3],
  ],
  [
    'the next group takes what the first cannot',
    7,
    [
      [0, 2],
      [1, 9],
    ],
    [2, 5],
  ],
])('%s', (_, workers, groups, expected) => {
  const claimants = groups.map(([minimum, maximum, workersPerPod = 1]) => ({
    adaptive: { minimum, maximum },
    workersPerPod,
  }));
  expect(share(workers, claimants)).toEqual(expected);
});

const unknown = undefined;

// One target a second, with a cooldown of 2 s and bounds of 0 and 9.
test.each<[string, number, (number | undefined)[], number[]]>([
  ['a rise is followed at once', 0, [1, 4], [1, 4]],
  ['a fall waits for the cooldown', 4, [0, 0, 0], [4, 4, 0]],
  [
    'it goes to the most that was wanted meanwhile, and then starts again',
    4,
    [1, 3, 0, 0, 0, 0],
    [4, 4, 3, 3, 3, 0],
  ],
  ['a flapping target removes nobody', 4, [0, 0, 4, 0, 0, 4], [4, 4, 4, 4, 4, 4]],
  ['silence proves no fall', 4, [0, unknown, 0, 0, 0], [4, 4, 4, 4, 0]],
  ['the bounds hold in silence too', 12, [unknown], [9]],
])('%s', (_, initial, targets, expected) => {
  const cooldown = new Cooldown();
  const adaptive = { minimum: 0, maximum: 9, cooldownSeconds: 2 };
  let replicas = initial;
  expect(
    targets.map((target, second) => (replicas = cooldown.next(replicas, target, adaptive, second * 1000))),
  ).toEqual(expected);
});

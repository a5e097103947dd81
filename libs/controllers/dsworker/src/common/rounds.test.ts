import { Rounds } from './rounds.ts';

const round =
  (result, ...served) =>
  () =>
    Promise.resolve({ result, served });

test('a caller that a round has served does no work, and one that it has not does its own', async () => {
  const rounds = new Rounds();
  const results = await Promise.all([
    rounds.join('id', 'a', round('by a', 'a', 'b')),
    rounds.join('id', 'b', round('by b', 'b')),
    rounds.join('id', 'c', round('by c', 'c', 'd')),
    rounds.join('id', 'd', round('by d', 'd')),
    rounds.join('other', 'b', round('elsewhere', 'b')),
  ]);
  expect(results).toEqual(['by a', undefined, 'by c', undefined, 'elsewhere']);
  expect(await rounds.join('id', 'b', round('later', 'b'))).toBe('later');
});

test('a round that fails serves nobody, and only its own caller hears of it', async () => {
  const rounds = new Rounds();
  const failing = rounds.join('id', 'a', () => Promise.reject(new Error('refused')));
  const waiting = rounds.join('id', 'b', round('by b', 'b'));
  await expect(failing).rejects.toThrow('refused');
  expect(await waiting).toBe('by b');
});

import { existsSync } from 'node:fs';
import { expect, test } from '@jest/globals';
import { repositoryPath, samplesFolder } from './paths.ts';

test('paths start at the root of the checkout', () => {
  expect(existsSync(repositoryPath('nx.json'))).toBe(true);
});

test('a samples folder that is named must exist', () => {
  expect(samplesFolder({ TUTTI_SAMPLES_DIR: repositoryPath('libs') })).toBe(repositoryPath('libs'));
  expect(() => samplesFolder({ TUTTI_SAMPLES_DIR: repositoryPath('absent') })).toThrow(
    /absent, which does not exist/,
  );
});

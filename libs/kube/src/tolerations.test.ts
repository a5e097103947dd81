import { expect, test } from '@jest/globals';
import { CORDON, toleratesCordon } from './tolerations.ts';

const { key } = CORDON;

test.each([
  [undefined, false],
  [null, false],
  [[{ operator: 'Exists' }], true],
  [[{ key }], true],
  [[{ key, operator: null, value: null, effect: null }], true],
  [[{ key, operator: '' }], true],
  [[{ key, value: 'other' }], false],
  [[{ key, operator: 'Exists', effect: 'NoExecute' }], false],
  [[{ key: 'other', operator: 'Exists' }], false],
])('tolerations %j tolerate a cordon: %s', (tolerations, expected) => {
  expect(toleratesCordon({ containers: [], tolerations })).toBe(expected);
});

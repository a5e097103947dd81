import { execFileSync } from 'node:child_process';
import { expect, test } from '@jest/globals';
import { imageTuning } from './image-tuning.ts';

test("this Node gets those of the image's flags that it has, and starts with them", () => {
  const { flags, env } = imageTuning(process.execPath);
  expect(flags).toEqual(expect.arrayContaining(['--max-semi-space-size=2', '--no-turbo-inlining']));
  expect(env).toMatchObject({ MALLOC_ARENA_MAX: '1' });
  expect(execFileSync(process.execPath, [...flags, '-p', '6 * 7'], { encoding: 'utf8' })).toBe('42\n');
});

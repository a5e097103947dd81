import { execFileSync } from 'node:child_process';
import { expect, test } from '@jest/globals';
import { shellQuote } from './suggestions.ts';

test.each(['/tmp/plain', '/home/a b/c', "/home/o'neil", '/$HOME/`id`/*', ''])(
  'a shell reads %j back unchanged',
  (word) => {
    expect(execFileSync('/bin/sh', ['-c', `printf '[%s]' ${shellQuote(word)}`], { encoding: 'utf8' })).toBe(
      `[${word}]`,
    );
  },
);

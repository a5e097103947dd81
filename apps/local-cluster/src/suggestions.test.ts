import { execFileSync } from 'node:child_process';
import { expect, test } from '@jest/globals';
import { suggestions } from './suggestions.ts';

test.each(['/tmp/plain', '/home/a b/c', "/home/o'neil", '/$HOME/`id`/*'])(
  'a shell reads the folder %j back unchanged',
  (folder) => {
    const [exports] = suggestions(`${folder}/kubeconfig`, `${folder}/kubectl`, []);
    const script = `PATH=/bin; ${exports}; printf '[%s]' "$KUBECONFIG" "$PATH"`;
    expect(execFileSync('/bin/sh', ['-c', script], { encoding: 'utf8' })).toBe(
      `[${folder}/kubeconfig][${folder}:/bin]`,
    );
  },
);

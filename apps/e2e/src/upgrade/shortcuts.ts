import { writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { type Binaries, isolatedEnvironment, type NetworkHandle, NODE_SCRIPT } from '@tutti/testing';
import { join as shellWords } from 'shlex';

/** Writes scripts for working on a cluster by hand into its folder, and returns how to use them. */
export function writeShortcuts(network: NetworkHandle, { kubectl }: Binaries): string {
  const { folder, kubeconfig, inNetwork, enter } = network;
  const write = (name: string, line: string): void =>
    writeFileSync(join(folder, name), `#!/bin/sh\n${line}\n`, { mode: 0o700 });
  const env = {
    ...isolatedEnvironment({ home: folder }, kubeconfig),
    PATH: `${dirname(kubectl)}:/usr/bin:/bin`,
  };
  const variables = Object.entries(env).map(([name, value]) => `${name}=${value}`);

  write('run', `exec ${shellWords([...inNetwork.flat(), '-i', ...variables])} "$@"`);
  const onNode = shellWords([...enter.flat(), '/bin/sh', NODE_SCRIPT, 'exec', join(folder, 'nodes/')]);
  write('exec', `node=$1\nshift\nexec ${onNode}"$node" "$@"`);
  return [
    `${folder}/run kubectl get nodes`,
    `${folder}/exec cp-1 journalctl -u kubelet`,
    `npm run test:upgrade -- --attach ${folder} SUITE`,
    `npm run test:upgrade -- --attach ${folder} --reload`,
  ]
    .map((line) => `  ${line}`)
    .join('\n');
}

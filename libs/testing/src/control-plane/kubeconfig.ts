import { writeFileSync } from 'node:fs';
import { stringify } from 'yaml';

export interface Access {
  /** The API server's URL. */
  server: string;
  /** The path of the certificate that the server's is checked against. */
  caFile: string;
  token: string;
}

export function writeKubeconfig(path: string, { server, caFile, token }: Access): string {
  const config = {
    apiVersion: 'v1',
    kind: 'Config',
    'current-context': 'tutti-local',
    clusters: [{ name: 'tutti-local', cluster: { server, 'certificate-authority': caFile } }],
    users: [{ name: 'tutti-local', user: { token } }],
    contexts: [{ name: 'tutti-local', context: { cluster: 'tutti-local', user: 'tutti-local' } }],
  };
  writeFileSync(path, stringify(config), { mode: 0o600 });
  return path;
}

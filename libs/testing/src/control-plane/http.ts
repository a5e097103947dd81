import { readFileSync } from 'node:fs';
import { get } from 'node:https';
import { text } from 'node:stream/consumers';
import type { Access } from './kubeconfig.ts';

/** One GET on a connection of its own, for probes that must not depend on the client under test. */
export function getText({ server, caFile, token }: Access, path: string): Promise<string> {
  return new Promise((resolve, reject) => {
    const options = {
      ca: readFileSync(caFile),
      headers: { authorization: `Bearer ${token}` },
      agent: false,
      signal: AbortSignal.timeout(30_000),
    };
    get(server + path, options, (response) => {
      text(response).then((body) => {
        if (response.statusCode === 200) resolve(body);
        else reject(new Error(`GET ${path} answered ${String(response.statusCode)}: ${body}`));
      }, reject);
    }).on('error', reject);
  });
}

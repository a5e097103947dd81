import { readFileSync } from 'node:fs';
import { request } from 'node:https';
import { text } from 'node:stream/consumers';
import type { Access } from './kubeconfig.ts';

/** One GET on a connection of its own, for probes that must not depend on the client under test. */
export function getText(access: Access, path: string): Promise<string> {
  return send(access, 'GET', path);
}

/** The same for a POST. */
export function postJson(access: Access, path: string, body: object): Promise<string> {
  return send(access, 'POST', path, JSON.stringify(body));
}

function send(
  { server, caFile, token }: Access,
  method: string,
  path: string,
  body?: string,
): Promise<string> {
  return new Promise((resolve, reject) => {
    const options = {
      method,
      ca: readFileSync(caFile),
      headers: { authorization: `Bearer ${token}`, ...(body && { 'content-type': 'application/json' }) },
      agent: false,
      signal: AbortSignal.timeout(30_000),
    };
    request(server + path, options, (response) => {
      const { statusCode = 0 } = response;
      text(response).then((answer) => {
        if (statusCode === 200 || statusCode === 201) resolve(answer);
        else reject(new Error(`${method} ${path} answered ${statusCode}: ${answer}`));
      }, reject);
    })
      .on('error', reject)
      .end(body);
  });
}

import { X509Certificate } from 'node:crypto';
import { copyFileSync, mkdirSync, readFileSync, renameSync, symlinkSync, writeFileSync } from 'node:fs';
import type { IncomingMessage } from 'node:http';
import { get, type RequestOptions } from 'node:https';
import { dirname, join } from 'node:path';
import { text } from 'node:stream/consumers';
import type { TLSSocket } from 'node:tls';
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import {
  bundlePath,
  eventually,
  type FaultProxy,
  type Manager,
  RELEASE,
  RELEASE_NAMESPACE,
  startTestCluster,
  type TestCluster,
} from '@tutti/testing';

const SECURE = ['--metrics-secure', '--namespaces=default'];
const ELECTION = ['--leader-elect', `--leader-election-namespace=${RELEASE_NAMESPACE}`];
const TOKEN_REVIEWS = { path: '/tokenreviews' };
const ACCESS_REVIEWS = { path: '/subjectaccessreviews' };

let cluster: TestCluster;
const tokens: string[] = [];

beforeAll(async () => {
  cluster = await startTestCluster({
    controllers: ['podgroup'],
    nodes: [],
    kubernetesControllers: false,
    values: {
      namespaces: ['default'],
      'metrics.secure.enabled': true,
      'metrics.secure.readers': [{ namespace: 'default', name: 'prometheus' }],
    },
  });
  for (const name of ['prometheus', 'stranger']) await cluster.kubectl(['create', 'serviceaccount', name]);
});
afterAll(() => cluster.stop());

/** Each is new, so no manager has it cached. */
async function tokenOf(account: string, ...args: string[]): Promise<string> {
  const token = (await cluster.kubectl(['create', 'token', account, ...args])).trim();
  tokens.push(token);
  return token;
}

async function scrape(manager: Manager, token?: string, options: RequestOptions = {}) {
  const url = `${await manager.url('metrics')}/metrics`;
  const headers = token ? { authorization: `Bearer ${token}` } : {};
  const response = await new Promise<IncomingMessage>((resolve, reject) =>
    get(url, { headers, agent: false, rejectUnauthorized: false, ...options }, resolve).on('error', reject),
  );
  const certificate = (response.socket as TLSSocket).getPeerX509Certificate()!;
  return { code: response.statusCode, headers: response.headers, body: await text(response), certificate };
}

const linesWith = (manager: Manager, msg: string) => manager.logs.filter((line) => line.msg === msg);

describe('a standby with a self-signed certificate', () => {
  let leader: Manager, manager: Manager, proxy: FaultProxy;
  const reviews = () => proxy.requests.filter(({ path }) => /\/(token|subjectaccess)reviews$/.test(path));

  beforeAll(async () => {
    leader = await cluster.startManager({ args: ['--namespaces=default', ...ELECTION] });
    await eventually(async () => expect(await leader.metric('tutti_leading')).toBe(1));
    proxy = await cluster.startProxy();
    manager = await cluster.startManager({ args: [...SECURE, ...ELECTION], kubeconfig: proxy.kubeconfig });
  });

  test("serves the chart's readers, and reviews a token once for many scrapes", async () => {
    const token = await tokenOf('prometheus');
    const answers = await Promise.all([1, 2, 3].map(() => scrape(manager, token)));
    for (const answer of [...answers, await scrape(manager, token)])
      expect(answer).toMatchObject({ code: 200, body: expect.stringContaining('\ntutti_leading 0\n') });
    expect(reviews()).toHaveLength(2);
  });

  test('has a valid certificate for localhost', async () => {
    const ca = (await scrape(manager)).certificate.toString();
    for (const servername of ['localhost', undefined])
      expect((await scrape(manager, undefined, { ca, servername, rejectUnauthorized: true })).code).toBe(401);
  });

  test('answers 401 without a bearer token, and asks nobody', async () => {
    const before = reviews().length;
    for (const headers of [{}, { authorization: 'Bearer' }, { authorization: 'Basic YTpi' }]) {
      const answer = await scrape(manager, undefined, { headers });
      expect(answer).toMatchObject({ code: 401, headers: { 'www-authenticate': 'Bearer' } });
    }
    expect(reviews()).toHaveLength(before);
  });

  test('answers 401 to a token that the API server does not accept, and remembers that', async () => {
    const before = reviews().length;
    for (const token of ['not-a-token', 'not-a-token', await tokenOf('prometheus', '--audience=another')])
      expect((await scrape(manager, token)).code).toBe(401);
    expect(reviews()).toHaveLength(before + 2);
  });

  test('answers 403 to an account without the role, until one of its groups has it', async () => {
    expect(await scrape(manager, await tokenOf('stranger'))).toMatchObject({
      code: 403,
      body: 'Forbidden: system:serviceaccount:default:stranger may not get the non-resource URL /metrics\n',
    });
    const role = `--clusterrole=${RELEASE_NAMESPACE}:${RELEASE}:metrics-reader`;
    await cluster.kubectl(['create', 'clusterrolebinding', 'all', role, '--group=system:serviceaccounts']);
    await eventually(async () => expect((await scrape(manager, await tokenOf('stranger'))).code).toBe(200));
  });

  test.each([TOKEN_REVIEWS, ACCESS_REVIEWS])(
    'answers 500 while $path fails, and forgets that',
    async (match) => {
      const token = await tokenOf('prometheus');
      proxy.respond({ ...match, times: 1 }, { code: 502, body: `cannot forward ${token}` });
      const answer = await scrape(manager, token);
      expect(answer).toMatchObject({ code: 500, body: expect.stringContaining('could not be reviewed') });
      expect((await scrape(manager, token)).code).toBe(200);
    },
  );

  test('limits the reviews under way, ends them at their deadline, and serves a known token meanwhile', async () => {
    const known = await tokenOf('prometheus');
    await scrape(manager, known);
    const fault = proxy.hang(TOKEN_REVIEWS);
    const codes: number[] = [];
    const waiting = Array.from({ length: 20 }, async (_, index) =>
      codes.push((await scrape(manager, `unknown-${index}`)).code!),
    );
    await eventually(() => expect(codes).toEqual(Array(4).fill(429)));
    expect((await scrape(manager, known)).code).toBe(200);
    await Promise.all(waiting);
    fault.remove();
    expect(codes.slice(4)).toEqual(Array(16).fill(500));
    expect((await scrape(manager, await tokenOf('prometheus'))).code).toBe(200);
  });

  test('serves no metrics over plain HTTP', async () => {
    const url = (await manager.url('metrics')).replace('https:', 'http:');
    await expect(fetch(`${url}/metrics`)).rejects.toThrow('fetch failed');
  });

  test('has logged why reviews failed, and no part of a token', async () => {
    const problems = linesWith(manager, 'Could not review a token').map(({ problem }) => problem);
    expect([...new Set(problems)]).toEqual([
      'the API server answered HTTP 502',
      'no answer from the API server for 8 s',
    ]);
    expect(await manager.stop()).toBe(0);
    for (const token of [...tokens, 'not-a-token', 'unknown-'])
      expect(JSON.stringify(manager.logs)).not.toContain(token.slice(0, 30));
  });
});

describe('a mounted certificate', () => {
  const at = (...parts: string[]) => join(cluster.plane.sandbox.folder, ...parts);
  const subjectOf = async (manager: Manager) => (await scrape(manager)).certificate.subject;

  /** As the kubelet updates a Secret's volume: the files are links through `..data`, which it replaces. */
  function project(version: string): void {
    symlinkSync(at(version), at('mount', '..new'));
    renameSync(at('mount', '..new'), at('mount', '..data'));
  }

  beforeAll(async () => {
    for (const name of ['first', 'second', 'mismatched', 'mount']) mkdirSync(at(name));
    for (const [name, key] of [
      ['first', 'ec -pkeyopt ec_paramgen_curve:P-256'],
      ['second', 'rsa:2048'],
    ]) {
      const request = `req -x509 -newkey ${key} -nodes -subj /CN=${name} -keyout ${name}/tls.key -out ${name}/tls.crt`;
      await cluster.plane.sandbox.run('openssl', request.split(' '));
    }
    copyFileSync(at('second/tls.crt'), at('mismatched/tls.crt'));
    copyFileSync(at('first/tls.key'), at('mismatched/tls.key'));
    writeFileSync(at('first/empty'), '');
    for (const file of ['tls.crt', 'tls.key']) symlinkSync(`..data/${file}`, at('mount', file));
  });

  test('is served, kept while its replacement is unusable, and replaced without a restart', async () => {
    project('first');
    const manager = await cluster.startManager({ args: [...SECURE, `--metrics-cert-path=${at('mount')}`] });
    expect(await subjectOf(manager)).toBe('CN=first');
    project('mismatched');
    expect([await subjectOf(manager), await subjectOf(manager)]).toEqual(['CN=first', 'CN=first']);
    project('second');
    const { code, certificate } = await scrape(manager, await tokenOf('prometheus'));
    const rotated = new X509Certificate(readFileSync(at('second/tls.crt')));
    expect([code, certificate.fingerprint256]).toEqual([200, rotated.fingerprint256]);
    await manager.stop();
    expect(linesWith(manager, 'Keeping the previous certificate')).toMatchObject([
      { problem: expect.stringContaining('tls.key is not the key of') },
    ]);
  });

  test.each([
    ['absent', [], 'no such file or directory'],
    ['mismatched', [], 'tls.key is not the key of'],
    ['first', ['--metrics-cert-name=empty'], 'empty holds no PEM certificate'],
    ['first', ['--metrics-cert-key=tls.crt'], 'tls.crt holds no unencrypted PEM private key'],
  ])('that is %s, with %j, stops the start', async (folder, flags, problem) => {
    const args = [...SECURE, `--metrics-cert-path=${at(folder)}`, ...flags];
    const manager = await cluster.startManager({ args, waitUntilReady: false });
    expect((await manager.exited).code).toBe(1);
    expect(manager.output).toMatch(new RegExp(`${problem}.*change --metrics-cert-path`));
  });
});

test('a manager that may not ask for reviews stops, and names the permissions', async () => {
  await cluster.kubectl(['delete', 'clusterrolebinding', `${RELEASE_NAMESPACE}:${RELEASE}:metrics-auth`]);
  const manager = await cluster.startManager({ args: SECURE, waitUntilReady: false });
  expect((await manager.exited).code).toBe(1);
  expect(manager.output).toMatch(
    /create tokenreviews.*create subjectaccessreviews.*switch off --metrics-secure/,
  );
});

test("the certificate's library is in a bundle of its own, and not in the manager's", () => {
  const holdsIt = (path: string) => readFileSync(path).includes('SubjectPublicKeyInfo');
  expect(holdsIt(join(dirname(bundlePath()), 'tutti-certificate.mjs'))).toBe(true);
  expect(holdsIt(bundlePath())).toBe(false);
});

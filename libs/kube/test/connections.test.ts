import { generateKeyPairSync } from 'node:crypto';
import { once } from 'node:events';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { connect as connectTcp, createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { pipeline } from 'node:stream';
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { eventually, startTestCluster } from '@tutti/testing';
import {
  ConfigError,
  ConfigMaps,
  ConnectionError,
  isUnauthorized,
  KubeClient,
  loadClusterAccess,
  Pods,
  ServiceAccounts,
  TimeoutError,
} from '../src/index.ts';

const folder = mkdtempSync(join(tmpdir(), 'tutti-client-'));
let cluster;
let namespace;

beforeAll(async () => {
  cluster = await startTestCluster({ chart: false, nodes: [] });
  namespace = await cluster.createNamespace();
});
afterAll(async () => {
  rmSync(folder, { recursive: true });
  await cluster.stop();
});

function connect(access, options?) {
  const client = KubeClient.connect(access, options);
  cluster.onStop(() => client.close());
  return client;
}

async function proxied(options?) {
  const proxy = await cluster.startProxy();
  return { proxy, client: connect(loadClusterAccess(proxy.kubeconfig), options) };
}

const configMap = (name, data = {}, labels = {}) => ({ metadata: { name, namespace, labels }, data });
const failure = (promise) =>
  promise.then(
    () => Promise.reject(new Error('it did not fail')),
    (error) => error,
  );
const version = { method: 'GET', path: '/version' } as const;

describe('connections', () => {
  test('many requests share one connection', async () => {
    const { proxy, client } = await proxied();
    for (let count = 0; count < 50; count++) await client.request(version);
    expect([proxy.requests.length, proxy.connections]).toEqual([50, 1]);
  });

  test('a server whose certificate is not trusted gets no request, unless the check is switched off', async () => {
    const proxy = await cluster.startProxy();
    const access = loadClusterAccess(proxy.kubeconfig);
    const withCluster = (settings) => connect({ ...access, cluster: { ...access.cluster, ...settings } });
    const untrusted = { caFile: undefined, caData: undefined };
    await expect(withCluster(untrusted).request(version)).rejects.toThrow(/cannot reach.*certificate/);
    await expect(withCluster({ tlsServerName: 'other.test' }).request(version)).rejects.toThrow('other.test');
    expect(proxy.requests).toEqual([]);
    await withCluster({ ...untrusted, skipTLSVerify: true }).request(version);
    expect(proxy.requests).toHaveLength(1);
  });

  test("a path in the server's URL goes in front of each request's", async () => {
    const proxy = await cluster.startProxy();
    const access = loadClusterAccess(proxy.kubeconfig);
    proxy.respond({}, { code: 200, body: {} });
    await connect({ ...access, cluster: { ...access.cluster, server: `${proxy.url}/clusters/a/` } }).request(
      version,
    );
    expect(proxy.requests.map(({ path }) => path)).toEqual(['/clusters/a/version']);
  });

  test('closing ends the watches too', async () => {
    const { proxy, client } = await proxied();
    const ended = failure(client.watch(Pods, { namespace, labelSelector: 'none' }).next());
    await eventually(() => expect(proxy.openWatches()).toHaveLength(1));
    client.close();
    expect(await ended).toBeInstanceOf(ConnectionError);
    await eventually(() => expect(proxy.openConnections).toBe(0));
  });

  test('a guard is asked again once there is a connection', async () => {
    const { proxy, client } = await proxied();
    const guarded = client.scoped({
      beforeWrite: () => {
        if (proxy.connections > 0) throw new RangeError('deposed');
      },
    });
    expect(await failure(guarded.create(ConfigMaps, configMap('late')))).toBeInstanceOf(RangeError);
    await guarded.request(version);
    expect(proxy.requests.map(({ method }) => method)).toEqual(['GET']);
  });

  test('only 32 requests start at once, and a slow one gives its slot up', async () => {
    const { proxy, client } = await proxied({ timeoutMs: 600_000 });
    proxy.hang({});
    const start = performance.now();
    const hung = Array.from({ length: 32 }, () => failure(client.request(version)));
    const impatient = new AbortController();
    const abandoned = failure(
      client.scoped({ signal: impatient.signal }).create(ConfigMaps, configMap('abandoned')),
    );
    const last = client.request(version);
    impatient.abort(new RangeError('enough'));
    expect(await abandoned).toBeInstanceOf(RangeError);
    await eventually(() => expect(proxy.requests).toHaveLength(33));
    // Timers may fire a little early by this clock.
    expect(performance.now() - start).toBeGreaterThan(900);
    client.close();
    await Promise.allSettled([last, ...hung]);
    expect(proxy.requests.map(({ method }) => method)).toEqual(Array(33).fill('GET'));
  });

  test('a request that is never answered ends at its deadline', async () => {
    const { proxy, client } = await proxied({ timeoutMs: 200 });
    proxy.hang({});
    expect(await failure(client.request(version))).toBeInstanceOf(TimeoutError);
  });

  test('Retry-After is waited out, and a failure without it is not repeated', async () => {
    const { proxy, client } = await proxied();
    proxy.respond({ times: 1 }, { code: 429, headers: { 'retry-after': '1' } });
    await client.create(ConfigMaps, configMap('throttled'));
    expect(proxy.requests.map(({ code }) => code)).toEqual([429, 201]);
    // Timers may fire a little early by this clock.
    expect(proxy.requests[1].at - proxy.requests[0].at).toBeGreaterThan(950);

    proxy.respond({}, { code: 500, body: '<h1>Bad\ngateway</h1>' });
    expect(await failure(client.request(version))).toMatchObject({
      code: 500,
      message: '<h1>Bad gateway</h1>',
    });
    expect(proxy.requests).toHaveLength(3);
  });

  test('a Retry-After beyond the deadline reports the refusal', async () => {
    const { proxy, client } = await proxied({ timeoutMs: 3000 });
    proxy.respond({}, { code: 429, headers: { 'retry-after': '600' } });
    expect(await failure(client.request(version))).toMatchObject({ code: 429 });
  });

  test('a lost answer repeats a read, and never a write', async () => {
    const { proxy, client } = await proxied();
    proxy.dropAnswer({ method: 'GET', times: 1 });
    proxy.dropAnswer({ method: 'POST', times: 1 });
    expect(await failure(client.create(ConfigMaps, configMap('unanswered')))).toBeInstanceOf(ConnectionError);
    await client.get(ConfigMaps, { namespace, name: 'unanswered' });
    expect(proxy.requests.map(({ method }) => method)).toEqual(['POST', 'GET', 'GET']);
  });

  test('a redirect is not followed', async () => {
    const { proxy, client } = await proxied();
    proxy.respond({ times: 1 }, { code: 307, headers: { location: `${proxy.url}/version` } });
    expect(await failure(client.request(version))).toMatchObject({ code: 307 });
    expect(proxy.requests).toHaveLength(1);
  });

  test('a guard stops a write before each attempt, and no read', async () => {
    const { proxy, client } = await proxied();
    proxy.respond({ method: 'POST' }, { code: 429, headers: { 'retry-after': '0' } });
    const guarded = client.scoped({
      beforeWrite: () => {
        if (proxy.requests.length > 0) throw new RangeError('deposed');
      },
    });
    expect(await failure(guarded.create(ConfigMaps, configMap('guarded')))).toBeInstanceOf(RangeError);
    await guarded.request(version);
    expect(proxy.requests.map(({ method }) => method)).toEqual(['POST', 'GET']);
  });
});

describe('a forward proxy', () => {
  const read = async (socket) => (await once(socket, 'data'))[0];
  const connectWith = (status) => async (socket) => {
    const [line] = String(await read(socket)).split('\r\n');
    socket.write(`HTTP/1.1 ${status}\r\n\r\n`);
    return line;
  };
  const socks5 = async (socket) => {
    await read(socket);
    socket.write(Buffer.from([5, 0]));
    const request = await read(socket);
    socket.write(Buffer.from([5, 0, 0, 1, 127, 0, 0, 1, 0, 0]));
    const host = request[3] === 1 ? request.subarray(4, 8).join('.') : request.subarray(5, -2);
    return `${host}:${request.readUInt16BE(request.length - 2)}`;
  };

  /** Tunnels to the API server alone, whatever it is asked for. `greet` answers the caller's opening. */
  async function throughProxy(scheme, greet, host = '127.0.0.1', settings = {}) {
    const access = loadClusterAccess(cluster.kubeconfig);
    const { hostname, port } = new URL(access.cluster.server);
    const asked = [];
    const server = createServer(async (socket) => {
      asked.push(await greet(socket));
      pipeline(socket, connectTcp(Number(port), hostname), socket, () => undefined);
    });
    await once(server.listen(0, '127.0.0.1'), 'listening');
    cluster.onStop(() => void server.close());
    const proxyUrl = `${scheme}://127.0.0.1:${server.address().port}`;
    const target = { ...access.cluster, server: `https://${host}:${port}`, proxyUrl, ...settings };
    return { asked, port, client: connect({ ...access, cluster: target }) };
  }

  describe.each([
    ['http', connectWith('200 OK'), (address) => `CONNECT ${address} HTTP/1.1`],
    ['socks5', socks5, (address) => address],
  ])('over %s', (scheme, greet, opening) => {
    test('carries guarded writes and reads in one tunnel', async () => {
      const { asked, port, client } = await throughProxy(scheme, greet);
      await client.scoped({ beforeWrite: () => undefined }).create(ConfigMaps, configMap(scheme));
      expect(await client.request(version)).toMatchObject({ major: '1' });
      expect(asked).toEqual([opening(`127.0.0.1:${port}`)]);
    });

    test("resolves the server's name", async () => {
      const { asked, port, client } = await throughProxy(scheme, greet, 'api.invalid', {
        tlsServerName: 'kubernetes',
      });
      expect(await client.request(version)).toMatchObject({ major: '1' });
      expect(asked).toEqual([opening(`api.invalid:${port}`)]);
    });

    test("leaves the certificate to be checked against the server's address", async () => {
      const { client } = await throughProxy(scheme, greet, '127.0.0.9');
      await expect(client.request(version)).rejects.toThrow(/cannot reach.*IP: 127.0.0.9 is not in the cert/);
    });
  });

  test('that refuses the tunnel is not taken for the API server', async () => {
    const { client } = await throughProxy('http', connectWith('404 Not Found'));
    const error = await failure(client.find(ConfigMaps, { namespace, name: 'any' }));
    expect(error).toBeInstanceOf(ConnectionError);
    expect(error.message).toContain('the proxy answered HTTP 404');
  });
});

describe('credentials', () => {
  const withUser = (user) =>
    connect({ ...loadClusterAccess(cluster.kubeconfig), user: { name: 'u', ...user } });
  const whoAmI = async (client) => {
    const body = { apiVersion: 'authentication.k8s.io/v1', kind: 'SelfSubjectReview' };
    const review = await client.request({
      method: 'POST',
      path: '/apis/authentication.k8s.io/v1/selfsubjectreviews',
      body,
    });
    return review.status.userInfo.username.split(':').pop();
  };
  const tokenOf = async (name) => {
    await cluster.client.create(ServiceAccounts, { metadata: { namespace, name } });
    return (await cluster.kubectl(['create', 'token', '-n', namespace, name])).trim();
  };

  test('a token file is read again at once when refused, and in time when it is not', async () => {
    const tokenFile = join(folder, 'token');
    const [first, second] = [await tokenOf('first'), await tokenOf('second')];
    const client = withUser({ tokenFile });
    writeFileSync(tokenFile, 'expired\n');
    expect(isUnauthorized(await failure(whoAmI(client)))).toBe(true);
    writeFileSync(tokenFile, `${first}\n`);
    expect(await whoAmI(client)).toBe('first');
    writeFileSync(tokenFile, `${second}\n`);
    await eventually(async () => expect(await whoAmI(client)).toBe('second'));
  });

  test('a plug-in runs once for many requests, and again when its token is refused', async () => {
    const runs = join(folder, 'runs');
    const script = `
      const fs = require('node:fs');
      const token = fs.existsSync(process.argv[1]) ? process.env.GOOD_TOKEN : 'revoked';
      fs.appendFileSync(process.argv[1], 'x');
      const { apiVersion } = JSON.parse(process.env.KUBERNETES_EXEC_INFO);
      console.log(JSON.stringify({ apiVersion, kind: 'ExecCredential', status: { token } }));`;
    const env = [{ name: 'GOOD_TOKEN', value: await tokenOf('plugged') }];
    const client = withUser({
      exec: {
        apiVersion: 'client.authentication.k8s.io/v1',
        command: process.execPath,
        args: ['-e', script, runs],
        env,
      },
    });
    expect(await Promise.all([1, 2, 3, 4].map(() => whoAmI(client)))).toEqual(Array(4).fill('plugged'));
    expect(readFileSync(runs, 'utf8')).toBe('xx');
  });

  test('a client certificate that is caught half rotated works once its key has followed', async () => {
    // The server's own pair stands in: the test is whether a connection can be made, not who makes it.
    const { certFile, keyFile: goodKey } = cluster.plane.state;
    const keyFile = join(folder, 'key');
    const { privateKey } = generateKeyPairSync('rsa', { modulusLength: 2048 });
    writeFileSync(keyFile, privateKey.export({ type: 'pkcs8', format: 'pem' }));
    const client = withUser({ certFile, keyFile, token: await tokenOf('rotating') });
    await expect(whoAmI(client)).rejects.toThrow('key values mismatch');
    writeFileSync(keyFile, readFileSync(goodKey));
    await eventually(async () => expect(await whoAmI(client)).toBe('rotating'));
  });

  test('a plug-in that fails is quoted', async () => {
    const client = withUser({
      exec: { command: process.execPath, args: ['-e', 'console.error("please log in"); process.exit(1)'] },
    });
    const error = await failure(whoAmI(client));
    expect(error).toBeInstanceOf(ConfigError);
    expect(error.message).toContain('please log in');
  });
});

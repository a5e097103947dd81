import { isIPv6 } from 'node:net';
import { urlToHttpOptions } from 'node:url';
import { Deadline, messageOf, send, sleep } from '@tutti/kube';

const PROBE_MS = 10_000;
const POLL_MS = 500;

export function probeUrl(scheme: string, host: string, port: number, path: string): URL {
  const origin = `${scheme.toLowerCase()}://${isIPv6(host) ? `[${host}]` : host}:${port}`;
  return new URL(`${origin}/${path.replace(/^\//, '')}`);
}

/** An HTTP probe like the kubelet's, which checks no certificate. Returns the problem, if there is one. */
export async function probe(url: URL, signal: AbortSignal): Promise<string | undefined> {
  const deadline = new Deadline(PROBE_MS, () => new Error(`no answer within ${PROBE_MS / 1000} s`), signal);
  try {
    const response = await send(
      { ...urlToHttpOptions(url), agent: false, rejectUnauthorized: false },
      deadline,
    );
    response.destroy();
    const status = response.statusCode ?? 0;
    return status >= 200 && status < 400 ? undefined : `${url.href} answers HTTP ${status}`;
  } catch (error) {
    signal.throwIfAborted();
    return `${url.href} does not answer: ${messageOf(error)}`;
  } finally {
    deadline.release();
  }
}

/** Polls until `check` returns no problem. Each new problem is printed, so that the output explains a timeout. */
export async function waitFor(
  what: string,
  check: () => Promise<string | undefined>,
  { signal, print }: { signal: AbortSignal; print: (line: string) => void },
): Promise<void> {
  let last: string | undefined;
  for (;;) {
    const problem = await check();
    if (problem === undefined) return;
    if (problem !== last) print(`Waiting for ${what}: ${problem}`);
    last = problem;
    await sleep(POLL_MS, signal);
  }
}

import { isIPv6 } from 'node:net';
import { Deadline, messageOf, send, sleep } from '@tutti/kube';

const PROBE_MS = 10_000;
const POLL_MS = 500;

export function probeUrl(scheme: string, host: string, port: number, path: string): URL {
  const origin = `${scheme.toLowerCase()}://${isIPv6(host) ? `[${host}]` : host}:${port}`;
  return new URL(`${origin}/${path.replace(/^\//, '')}`);
}

/** Asks as the kubelet does, which checks no certificate. Returns what is wrong, if anything. */
export async function probe(url: URL, signal: AbortSignal): Promise<string | undefined> {
  const deadline = new Deadline(PROBE_MS, () => new Error(`no answer within ${PROBE_MS / 1000} s`), signal);
  try {
    const response = await send(url, { signal: deadline.signal, agent: false, rejectUnauthorized: false });
    response.destroy();
    const status = response.statusCode ?? 0;
    return status >= 200 && status < 400 ? undefined : `${url.href} answers HTTP ${status}`;
  } catch (error) {
    signal.throwIfAborted();
    return `${url.href} does not answer: ${messageOf(deadline.signal.reason ?? error)}`;
  } finally {
    deadline.release();
  }
}

/** Waits until `obstacle` finds none. Each new one is printed, so the output explains a missed deadline. */
export async function waitFor(
  what: string,
  obstacle: () => Promise<string | undefined>,
  { signal, print }: { signal: AbortSignal; print: (line: string) => void },
): Promise<void> {
  let last: string | undefined;
  for (;;) {
    const found = await obstacle();
    if (found === undefined) return;
    if (found !== last) print(`Waiting for ${what}: ${found}`);
    last = found;
    await sleep(POLL_MS, signal);
  }
}

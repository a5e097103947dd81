import type { Answer } from './http-server.ts';

/** Answers a probe as Kubernetes' own components do, with `?verbose` and `?exclude=<check>`. */
export function probe(checks: Record<string, () => boolean>): (query: URLSearchParams) => Answer {
  return (query) => {
    const excluded = query.getAll('exclude');
    const results = Object.entries(checks).map(([name, check]) =>
      excluded.includes(name) ? `[+]${name} excluded: ok` : check() ? `[+]${name} ok` : `[-]${name} failed`,
    );
    const passed = results.every((line) => line.startsWith('[+]'));
    if (passed && !query.has('verbose')) return { code: 200, body: 'ok' };
    return {
      code: passed ? 200 : 500,
      body: `${results.join('\n')}\ncheck ${passed ? 'passed' : 'failed'}\n`,
    };
  };
}

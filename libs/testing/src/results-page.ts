// Commands that measure something write their results into the docs, so that no figure is copied by hand.
import { readFileSync, writeFileSync } from 'node:fs';
import { availableParallelism, cpus, totalmem } from 'node:os';
import type { TestCluster } from './harness/test-cluster.ts';

/** The part of a Markdown page between `<!-- NAME: start -->` and `<!-- NAME: end -->`. */
export interface PageSection {
  /** Replaces the section with these paragraphs or tables. The rest of the page stays as it is by then. */
  write(blocks: readonly string[]): void;
}

/** Throws if the page lacks the markers. Call it before measuring, so that no run is wasted. */
export function pageSection(path: string, name: string): PageSection {
  const [start, end] = [`<!-- ${name}: start -->`, `<!-- ${name}: end -->`];
  const around = (): [before: string, after: string] => {
    const page = readFileSync(path, 'utf8');
    const [from, to] = [page.indexOf(start), page.indexOf(end)];
    if (from < 0 || to < from) throw new Error(`${path} needs the line ${start}, and below it ${end}`);
    return [page.slice(0, from + start.length), page.slice(to)];
  };
  around();
  return {
    write(blocks) {
      const [before, after] = around();
      writeFileSync(path, [before, ...blocks, after].join('\n\n'));
    },
  };
}

/** The versions and the machine that a result comes from. `node` is the program that runs the manager. */
export async function describeEnvironment(cluster: TestCluster, node = process.execPath): Promise<string> {
  const { gitVersion } = await cluster.client.request<{ gitVersion: string }>({
    method: 'GET',
    path: '/version',
  });
  const version = await cluster.plane.sandbox.run(node, ['--version']);
  const machine = `${availableParallelism()} cores (${cpus()[0]?.model.trim() ?? process.arch})`;
  return `Kubernetes ${gitVersion}, Node ${version.trim()}, ${machine} and ${Math.round(totalmem() / 2 ** 30)} GiB`;
}

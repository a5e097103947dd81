import type { RunConfig } from './archive.ts';

export interface FinalStage {
  base: string;
  /** `source` is a path in the checkout once it is built; `target` is its path in the image. A folder's both end in a slash. */
  files: { source: string; target: string }[];
  config: RunConfig;
}

interface Instruction {
  name: string;
  value: string;
}

/**
 * Reads what a Dockerfile's last stage ships. It throws on whatever it cannot reproduce without Docker, so an
 * image made from its answer cannot silently differ.
 */
export function readFinalStage(dockerfile: string): FinalStage {
  const stages = stagesOf(dockerfile);
  const [from, ...instructions] = stages.at(-1) ?? [];
  const stage: FinalStage = { base: from?.value ?? '', files: [], config: {} };
  const { config } = stage;
  for (const { name, value } of instructions) {
    const unsupported = (): Error =>
      new Error(`The end-to-end image cannot follow the Dockerfile's "${name} ${value}"`);
    if (name === 'LABEL' || name === 'EXPOSE') continue;
    if (value.includes('$')) throw unsupported();

    if (name === 'USER') config.User = value;
    else if (name === 'WORKDIR') config.WorkingDir = value;
    else if (name === 'ENTRYPOINT' && value.startsWith('['))
      config.Entrypoint = JSON.parse(value) as string[];
    else if (name === 'CMD' && value.startsWith('[')) config.Cmd = JSON.parse(value) as string[];
    else if (name === 'ENV' && /^(\w+=[^\s"'\\]*\s*)+$/.test(value))
      config.Env = [...(config.Env ?? []), ...value.split(/\s+/)];
    else if (name === 'COPY') {
      const [, origin, source = '', target = ''] =
        /^--from=(\w+) (\/[\w./-]+) (\/[\w./-]+)$/.exec(value) ?? [];
      const checkout = stages
        .find(([first]) => first?.value.endsWith(` AS ${origin ?? ''}`))
        ?.findLast((instruction) => instruction.name === 'WORKDIR')?.value;
      if (!checkout || !source.startsWith(`${checkout}/`)) throw unsupported();
      if (source.endsWith('/') !== target.endsWith('/')) throw unsupported();
      stage.files.push({ source: source.slice(checkout.length + 1), target });
    } else throw unsupported();
  }
  return stage;
}

/** The instructions of each stage, from its FROM on. */
function stagesOf(dockerfile: string): Instruction[][] {
  const text = dockerfile.replace(/^\s*#.*\n/gm, '').replace(/\s*\\\n\s*/g, ' ');
  const stages: Instruction[][] = [];
  for (const [, word = '', value = ''] of text.matchAll(/^\s*(\w+)\s+(.*\S)/gm)) {
    const name = word.toUpperCase();
    if (name === 'FROM') stages.push([]);
    stages.at(-1)?.push({ name, value });
  }
  return stages;
}

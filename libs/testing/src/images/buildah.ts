import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Child } from '../process/child.ts';
import type { Sandbox } from '../process/sandbox.ts';
import { ensureBuildah } from '../tools/buildah.ts';
import type { InstallContext } from '../tools/cache.ts';
import { type Image, type RunConfig, writeImageArchive } from './archive.ts';

/** Each as `HOST_PATH:CONTAINER_PATH`, with `:ro` if it is read-only. */
export type Volumes = readonly string[];

const ACCEPT = [{ type: 'insecureAcceptAnything' }];
/** No image can come from a registry. */
const POLICY = {
  default: [{ type: 'reject' }],
  transports: { 'docker-archive': { '': ACCEPT }, 'containers-storage': { '': ACCEPT } },
};

/** Debian's buildah, with its storage in a sandbox. It needs root. Containers share the host's network. */
export class Buildah {
  private archives = 0;

  private constructor(
    private readonly sandbox: Sandbox,
    private readonly program: string,
    private readonly env: NodeJS.ProcessEnv,
  ) {}

  static async start(sandbox: Sandbox, context: InstallContext): Promise<Buildah> {
    if (process.getuid?.() !== 0) throw new Error('Building the image with buildah needs root.');
    const program = await ensureBuildah(context);
    const at = (name: string): string => join(sandbox.folder, name);
    writeFileSync(at('policy.json'), JSON.stringify(POLICY));
    writeFileSync(at('empty.conf'), '');
    mkdirSync(at('tmp'));
    return new Buildah(sandbox, program, {
      ...context.env,
      TMPDIR: at('tmp'),
      // It needs no container runtime.
      BUILDAH_ISOLATION: 'chroot',
      CONTAINERS_CONF: at('empty.conf'),
      CONTAINERS_REGISTRIES_CONF: at('empty.conf'),
    });
  }

  async load(image: Image): Promise<void> {
    const archive = await writeImageArchive([image], join(this.sandbox.folder, `archive-${++this.archives}`));
    await this.run(['pull', this.policy, `docker-archive:${archive}`]);
  }

  /** `volumes` are there for each RUN. */
  async build(dockerfile: string, context: string, name: string, volumes: Volumes): Promise<void> {
    const flags = ['--pull-never', this.policy, `--file=${dockerfile}`, `--tag=${name}`];
    await this.run(['build', ...flags, ...volumeFlags(volumes), context]);
  }

  async configOf(image: string): Promise<RunConfig> {
    const output = await this.run(['inspect', '--type=image', image]);
    return (JSON.parse(output) as { OCIv1: { config: RunConfig } }).OCIv1.config;
  }

  /** Returns the container's name. */
  async createContainer(image: string): Promise<string> {
    return (await this.run(['from', '--pull-never', this.policy, image])).trim();
  }

  /** Starts a command with the image's user, environment and working folder. */
  spawnIn(container: string, command: readonly string[], volumes: Volumes = []): Child {
    const args = this.argumentsFor(['run', ...volumeFlags(volumes), container, '--', ...command]);
    return this.sandbox.spawn(this.program, args, { env: this.env });
  }

  /** The same, to its end. Returns stdout, or throws. */
  runIn(container: string, command: readonly string[]): Promise<string> {
    return this.run(['run', container, '--', ...command]);
  }

  private get policy(): string {
    return `--signature-policy=${join(this.sandbox.folder, 'policy.json')}`;
  }

  private run(args: readonly string[]): Promise<string> {
    return this.sandbox.run(this.program, this.argumentsFor(args), { env: this.env });
  }

  private argumentsFor(args: readonly string[]): string[] {
    const { folder } = this.sandbox;
    // Slower than overlay, but it leaves no mount behind when a build is killed.
    return [
      '--storage-driver=vfs',
      `--root=${join(folder, 'storage')}`,
      `--runroot=${join(folder, 'run')}`,
      ...args,
    ];
  }
}

function volumeFlags(volumes: Volumes): string[] {
  return volumes.map((volume) => `--volume=${volume}`);
}

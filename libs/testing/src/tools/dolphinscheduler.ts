import { join } from 'node:path';
import { repositoryPath } from '../paths.ts';
import { cached, type InstallContext, installContext, type InstallOptions } from './cache.ts';
import { findOnPath, installFromCondaForge, PREFIX, requireConda } from './conda.ts';
import { unpackDebianPackages } from './debian.ts';

export const DOLPHINSCHEDULER_VERSION = '3.1.4';

const POM = 'libs/testing/src/tools/dolphinscheduler.pom.xml';
const COPY_JARS = 'org.apache.maven.plugins:maven-dependency-plugin:2.8:copy-dependencies';

export interface DolphinSchedulerTools {
  /** Holds Java 8, which the official images have, and PostgreSQL. */
  bin: string;
  workerJars: string;
  /** The Java on PATH: Debian's jars may be too new for Java 8. */
  hostJava: string;
  zookeeperJars: string;
}

/** A real DolphinScheduler worker, and the servers that it needs. */
export async function ensureDolphinScheduler(options: InstallOptions = {}): Promise<DolphinSchedulerTools> {
  const context = installContext(options);
  const hostJava = requireProgram('java', context);
  const maven = requireProgram('mvn', context);

  const worker = await cached(`dolphinscheduler-${DOLPHINSCHEDULER_VERSION}`, context, async (sandbox) => {
    context.progress(`Fetching DolphinScheduler ${DOLPHINSCHEDULER_VERSION} with Maven`);
    const settings = [
      `-Dworker.version=${DOLPHINSCHEDULER_VERSION}`,
      '-DincludeScope=runtime',
      `-DoutputDirectory=${join(sandbox.folder, 'libs')}`,
    ];
    const args = ['--batch-mode', '--quiet', '--file', repositoryPath(POM), ...settings, COPY_JARS];
    await sandbox.run(maven, args, { env: context.env });
  });
  const zookeeper = await cached('zookeeper', context, (sandbox) =>
    unpackDebianPackages(['libzookeeper-java'], () => join(sandbox.folder, 'root'), sandbox, context),
  );
  const programs = await cached(
    `java8-postgresql-${process.platform}-${process.arch}`,
    context,
    (sandbox) => {
      const conda = requireConda('Java 8 and PostgreSQL', context.env);
      return installFromCondaForge(conda, ['openjdk=8', 'postgresql'], sandbox, context);
    },
  );
  return {
    bin: join(programs, PREFIX, 'bin'),
    workerJars: join(worker, 'libs'),
    hostJava,
    zookeeperJars: join(zookeeper, 'root/usr/share/java'),
  };
}

function requireProgram(name: string, { env }: InstallContext): string {
  const path = findOnPath([name], env);
  if (path) return path;
  throw new Error(`A real DolphinScheduler worker needs Java and Maven, and ${name} is not on PATH.`);
}

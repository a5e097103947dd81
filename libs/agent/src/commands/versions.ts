import { runProgram } from '../host/process.ts';

const VERSION_ARGUMENTS = {
  kubeadm: ['version', '--output=short'],
  kubelet: ['--version'],
  kubectl: ['version', '--client'],
};

export type Binary = keyof typeof VERSION_ARGUMENTS;

/** The version that the file at `local` reports when it is run. */
export async function versionOf(name: Binary, local: string, signal: AbortSignal): Promise<string> {
  let version: string | undefined;
  await runProgram(local, VERSION_ARGUMENTS[name], {
    name,
    signal,
    onLine(line, stream) {
      if (stream === 'stdout') version ??= /\bv\d+\.\d+\.\d+[-+.\w]*/.exec(line)?.[0];
    },
  });
  if (!version) throw new Error(`${name} reports no version`);
  return version;
}

/** Build metadata, such as `+vendor.1`, is compared only if `wanted` has some. */
export function isAt(reported: string, wanted: string): boolean {
  return reported === wanted || reported.startsWith(`${wanted}+`);
}

export function minorOf(version: string): number {
  return Number(version.split('.')[1]);
}

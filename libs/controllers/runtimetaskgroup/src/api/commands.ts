import { type CommandName, isCheck, permissionsFor } from '@tutti/agent';
import { int32, MAX_NODES, Problem, withRules } from '@tutti/runtime';
import * as z from 'zod';
import { exactlyOneOf } from './common.ts';

const MAX_COMMANDS = 100;
const DAY_SECONDS = 86_400;
/** It downloads kubeadm, and may read all of etcd. */
export const CHECK_SECONDS = 600;
const VERSION = String.raw`v?[0-9]+\.[0-9]+\.[0-9]+([-+][-+.0-9A-Za-z]+)?`;

// These values end up in arguments, URLs and paths on a node, so the schema admits no other shape.
export const kubernetesVersion = z
  .string()
  .regex(new RegExp(`^${VERSION}$`))
  .describe('The version to move to, such as v1.34.3.');

export const certificateNames = z
  .array(
    z.enum([
      'all',
      'admin.conf',
      'super-admin.conf',
      'apiserver',
      'apiserver-etcd-client',
      'apiserver-kubelet-client',
      'controller-manager.conf',
      'scheduler.conf',
      'etcd-healthcheck-client',
      'etcd-peer',
      'etcd-server',
      'front-proxy-client',
    ]),
  )
  .optional()
  .describe('The certificates to renew. None means all.');

export const local = z
  .boolean()
  .optional()
  .describe('The binaries are on the node already: download nothing.');

export const nodeName = z
  .string()
  .max(253)
  .regex(/^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$/);

const nodes = z
  .array(nodeName)
  .max(MAX_NODES)
  .optional()
  .describe("Node names. None means the task's own node.");

const dryRun = z.boolean().optional().describe('Pass --dry-run to kubeadm.');

export const timeoutSeconds = int32.min(1).max(DAY_SECONDS).optional();

const deadline = {
  timeoutSeconds: timeoutSeconds.describe("The command's deadline, in place of its default."),
};

export const force = z
  .boolean()
  .optional()
  .describe('Also evict pods that no controller would make again. Without it, such a pod fails the drain.');

export const deleteEmptyDirData = z
  .boolean()
  .optional()
  .describe(
    'Also evict pods with emptyDir volumes, whose data is lost. Without it, such a pod fails the drain.',
  );

export const via = z
  .array(kubernetesVersion)
  .max(20)
  .optional()
  .describe(
    'For an upgrade by several minor versions: one version to pass through for each minor version in between.',
  );

function command<Shape extends z.ZodRawShape>(
  description: string,
  fields: Shape,
): z.ZodOptional<z.ZodObject<Shape & typeof deadline>> {
  return z
    .object({ ...fields, ...deadline })
    .optional()
    .describe(description);
}

// The misspelt names are part of the API.
const COMMANDS = {
  preflight: command('Check that kubeadm works on the node, or that the node is ready for some work.', {
    upgrade: z
      .object({ kubernetesVersion, via, local })
      .optional()
      .describe('Run the checks for this upgrade, and wait until they find no error.'),
    renewCertificates: z
      .object({ commands: certificateNames })
      .optional()
      .describe('Run the checks for this renewal, and wait until they find no error.'),
  }),
  kubeadmRenewCertificates: command('Renew certificates.', { commands: certificateNames }),
  kubeadmUpgradeApply: command('Upgrade the first control-plane node.', {
    kubernetesVersion,
    dryRun,
    skipKubePorxy: z.boolean().optional().describe('Leave kube-proxy at its version.'),
  }),
  kubeadmUpgradeNode: command('Upgrade any further node.', { dryRun }),
  kubectlDrain: command('Cordon nodes, and evict their pods.', { nodes, force, deleteEmptyDirData }),
  kubectlUncordon: command("Undo Tutti's own cordon of nodes.", { nodes }),
  upgradeKubeadm: command('Replace the kubeadm binary.', {
    kubernetesVersion: z
      .string()
      .regex(new RegExp(`^(${VERSION})?$`))
      .optional()
      .describe('The version to download. Not needed with local.'),
    local,
  }),
  upgradeKubeletAndKubeactl: command('Replace the kubelet and kubectl binaries.', {
    kubernetesVersion,
    local,
  }),
  kubeadmUpgradeKubeProxy: command('Upgrade kube-proxy.', { kubernetesVersion }),
  pass: command('Succeed, doing nothing.', {}),
  fail: command('Fail, doing nothing.', {}),
  wait: command('Succeed after a while.', {
    seconds: int32.min(0).max(DAY_SECONDS).optional().describe('How long to wait; 0 when absent.'),
  }),
} satisfies Record<CommandName, z.ZodType>;

const oneCommand = exactlyOneOf(Object.keys(COMMANDS));

export const commands = z
  .array(
    // The refinement repeats the rule for objects that were stored before the API server knew it.
    withRules(
      z.object(COMMANDS).refine((entry) => Object.keys(entry).length === 1, oneCommand.message),
      oneCommand,
    ),
  )
  .min(1)
  .max(MAX_COMMANDS)
  .describe('What to do on the node, in order.');

export type Commands = z.infer<typeof commands>;
export type Command = Commands[number];

interface Traits {
  /** The default deadline. */
  seconds: number;
  /** `reads`: it needs the node's files. `changes`: it leaves the node in another state. */
  effect?: 'reads' | 'changes';
}

const TRAITS: Record<CommandName, Traits> = {
  preflight: { seconds: 60, effect: 'reads' },
  kubeadmRenewCertificates: { seconds: 900, effect: 'changes' },
  kubeadmUpgradeApply: { seconds: 1800, effect: 'changes' },
  kubeadmUpgradeNode: { seconds: 1800, effect: 'changes' },
  kubectlDrain: { seconds: 600, effect: 'changes' },
  kubectlUncordon: { seconds: 60, effect: 'changes' },
  upgradeKubeadm: { seconds: 600, effect: 'changes' },
  upgradeKubeletAndKubeactl: { seconds: 900, effect: 'changes' },
  kubeadmUpgradeKubeProxy: { seconds: 300, effect: 'changes' },
  pass: { seconds: 60 },
  fail: { seconds: 60 },
  wait: { seconds: 60 },
};

/** The schema ensures that a command has exactly one key. */
export function nameOf(command: Command): CommandName {
  return Object.keys(command)[0] as CommandName;
}

function asAttempt(command: Command): { command: CommandName; arguments?: Record<string, unknown> } {
  return { command: nameOf(command), arguments: command[nameOf(command)] };
}

/** Whether it is a `preflight` that names some work, and is repeated until it finds no error. */
export function isCheckCommand(command: Command | undefined): boolean {
  return command !== undefined && isCheck(asAttempt(command));
}

export function timeoutOf(command: Command): number {
  const name = nameOf(command);
  const seconds = isCheckCommand(command) ? CHECK_SECONDS : TRAITS[name].seconds;
  return command[name]?.timeoutSeconds ?? seconds + (command.wait?.seconds ?? 0);
}

export function changesNode(commands: readonly Command[]): boolean {
  return commands.some((command) => TRAITS[nameOf(command)].effect === 'changes');
}

export function needsHost(commands: readonly Command[]): boolean {
  return commands.some((command) => TRAITS[nameOf(command)].effect !== undefined);
}

export function forbiddenAmong(
  commands: readonly Command[],
  allowed: readonly string[],
): Problem | undefined {
  const needed = commands.flatMap((command) => permissionsFor(asAttempt(command)));
  const names = [...new Set(needed)].filter((name) => !allowed.includes(name));
  if (names.length === 0) return undefined;
  const message = `It needs ${names.join(', ')}, which the chart's agent.allowedCommands does not list`;
  return new Problem('CommandForbidden', message);
}

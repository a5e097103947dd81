import { type Cause } from '@tutti/runtime';
import type { CommandName } from '@tutti/agent';
import type { Commands } from '../api/commands.ts';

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

/** Of a command that the schema has accepted. */
export function nameOf(command: Command): CommandName {
  return Object.keys(command)[0] as CommandName;
}

export function timeoutOf(command: Command): number {
  const name = nameOf(command);
  return command[name]?.timeoutSeconds ?? TRAITS[name].seconds + (command.wait?.seconds ?? 0);
}

export function changesNode(commands: readonly Command[]): boolean {
  return commands.some((command) => TRAITS[nameOf(command)].effect === 'changes');
}

export function needsHost(commands: readonly Command[]): boolean {
  return commands.some((command) => TRAITS[nameOf(command)].effect !== undefined);
}

export function forbiddenAmong(commands: readonly Command[], allowed: readonly string[]): Cause | undefined {
  const names = [...new Set(commands.map(nameOf))].filter((name) => !allowed.includes(name));
  if (names.length === 0) return undefined;
  const message = `It needs ${names.join(', ')}, which the chart's agent.allowedCommands does not list`;
  return { reason: 'CommandForbidden', message };
}

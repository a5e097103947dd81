import { COMMAND_NAMES, DEFAULT_ALLOWED_COMMANDS } from '@tutti/agent';
import { isDnsLabel } from '@tutti/kube';
import type { Setting } from '@tutti/runtime';

export const AGENT_NAMESPACE: Setting<string> = {
  name: 'agentNamespace',
  placeholder: 'name',
  description: "The namespace of the agent's PodTemplate and pods",
  default: 'tutti-agent',
  parse(text) {
    if (isDnsLabel(text)) return text;
    throw new Error(`${JSON.stringify(text)} is not a valid namespace name.`);
  },
};

export const ALLOWED_COMMANDS: Setting<readonly string[]> = {
  name: 'agentAllowedCommands',
  placeholder: 'list',
  description: 'The commands that tasks may use, separated by commas',
  default: DEFAULT_ALLOWED_COMMANDS.join(','),
  parse(text) {
    const names = text.split(',').flatMap((name) => name.trim() || []);
    const unknown = names.find((name) => !COMMAND_NAMES.some((known) => known === name));
    if (unknown === undefined) return names;
    throw new Error(`${JSON.stringify(unknown)} is no command. They are ${COMMAND_NAMES.join(', ')}.`);
  },
};

export const MIRROR: Setting<string> = {
  name: 'agentMirror',
  placeholder: 'url',
  description: 'Where agents download <version>/bin/linux/<arch>/<name>, and the same with .sha256',
  default: 'https://dl.k8s.io/release',
  parse(text) {
    const url = URL.canParse(text) ? new URL(text) : undefined;
    if (!url || !['http:', 'https:'].includes(url.protocol) || url.search || url.hash)
      throw new Error('Use an http or https URL with no query.');
    if (url.username || url.password)
      throw new Error("It must hold no credentials, since it shows in the agent's pod.");
    return url.href.replace(/\/+$/, '');
  },
};

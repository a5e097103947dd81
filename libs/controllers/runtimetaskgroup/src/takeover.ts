import { controllerOf, type Takeover } from '@tutti/runtime';
import { RuntimeTaskGroups } from './api/group.ts';
import { Operations } from './api/operation.ts';
import { RuntimeTasks } from './api/task.ts';
import { type Run, stateOf } from './phase.ts';

export const TAKEOVER: Takeover = {
  predecessors: [
    {
      name: 'the kubeadm operator',
      kinds: [Operations, RuntimeTaskGroups, RuntimeTasks],
      // Its agents are found as the DaemonSets that an Operation owns.
      image: /(^|\/)kubeadm-operator$/,
      deployment: /^(kubeadm-)?operator-controller-manager$/,
      advice: [
        'Let running Operations finish first. Tutti plans an unfinished one afresh, and runs nothing of it until you approve it.',
        'Set agent.enabled in values.yaml: Tutti runs no command on a node without its agent.',
      ],
    },
  ],
  uncertaintyOf: (run) =>
    controllerOf(run) || ['Succeeded', 'Failed'].includes(stateOf(run as Run))
      ? undefined
      : 'It has not finished. The plan runs no command on a node, so it cannot tell what the remaining commands would drain or restart',
};

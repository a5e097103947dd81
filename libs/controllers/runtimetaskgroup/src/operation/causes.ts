import { type Cause, findCondition, listOf, Problem } from '@tutti/runtime';
import type { Group } from '../api/group.ts';
import type { Step } from '../api/operation.ts';
import type { MaintenanceWindow } from '../api/window.ts';
import { isOpen } from '../family/window.ts';

const invalidGroup = ({ metadata }: Group, fault: string): Cause => ({
  reason: 'InvalidGroup',
  message: `Group ${metadata.name} ${fault}. It runs nothing; delete it to go on`,
});

const invalidSpec = (field: string, fault: string): Problem =>
  new Problem('InvalidSpec', `spec.${field}: ${fault}`);

export const causes = {
  invalidSpec,
  unknownZone: (path: string, window: MaintenanceWindow | undefined): Problem | undefined =>
    window && isOpen(window, new Date(0)) === undefined
      ? invalidSpec(
          `${path}maintenanceWindow.timeZone`,
          `${JSON.stringify(window.timeZone)} is no known zone`,
        )
      : undefined,
  noControlPlane: (): Problem =>
    new Problem('NoControlPlane', 'No node has the label node-role.kubernetes.io/control-plane'),
  failed: ({ metadata, status = {} }: Group): Cause => ({
    reason: findCondition(status.conditions, 'Ready')?.reason ?? 'GroupFailed',
    message: `Group ${metadata.name}: ${status.errorMessage ?? status.errorReason ?? ''}`,
  }),
  unplanned: (group: Group): Cause =>
    invalidGroup(group, "has the Operation's uid label, but is not in its plan"),
  alreadyDone: (group: Group): Cause => invalidGroup(group, 'would repeat a step that is over'),
  otherMode: (group: Group, theirs: string | undefined, ours: string): Cause =>
    invalidGroup(group, `has the execution mode ${theirs ?? '(unknown)'}, and the Operation ${ours}`),
  otherWork: (group: Group, what: string): Cause => invalidGroup(group, `has other ${what} than the plan`),
  released: ({ group }: Step): Cause => ({
    reason: 'GroupReleased',
    message: `Group ${group} has left the Operation unfinished. Restore its uid label to go on`,
  }),
  groupLost: ({ group }: Step): Cause => ({
    reason: 'GroupLost',
    message:
      `Group ${group} was deleted unfinished and may have run, so it is not made again. ` +
      'To repeat it, delete the Operation with --cascade=orphan and create it again',
  }),
  applyLost: (nodes: readonly string[]): Cause => ({
    reason: 'UpgradeNotApplied',
    message:
      `${listOf(nodes)} left the cluster before kubeadm upgrade apply had succeeded, so no further node is ` +
      'upgraded. Delete the Operation and create it again',
  }),
};

import { type Node, Nodes } from '@tutti/kube';
import { type Cache, cacheOf, type ReconcileContext, valueOf } from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { type Group, RuntimeTaskGroups } from '../api/group.ts';
import { type Operation, Operations, type Step } from '../api/operation.ts';
import { RuntimeTasks } from '../api/task.ts';
import { GroupObserver } from '../group/observer.ts';
import { ALLOWED_COMMANDS } from '../settings.ts';
import type { Charter } from './blueprint.ts';
import { UID_LABEL } from './naming.ts';
import type { Survey } from './planner.ts';
import { chosenBy, type Roster } from './slots.ts';
import { isOver, nodesOf } from './steps.ts';
import { orphansByUidLabel } from './watches.ts';

/** Reads from the caches, and checks with the API server whatever cannot be taken back. */
@injectable()
export class OperationObserver {
  constructor(
    @inject(cacheOf(Operations)) private readonly operations: Cache<Operation>,
    @inject(cacheOf(RuntimeTaskGroups)) private readonly groups: Cache<Group>,
    @inject(cacheOf(Nodes)) private readonly nodes: Cache<Node>,
    @inject(valueOf(ALLOWED_COMMANDS)) private readonly allowedCommands: readonly string[],
    @inject(GroupObserver) private readonly groupObserver: GroupObserver,
  ) {}

  /** Good enough to refuse an Operation or make it wait, which the next change takes back. */
  async cachedSurvey({ client }: ReconcileContext, { spec }: Operation): Promise<Survey> {
    const version =
      spec?.upgrade && (await client.request<{ gitVersion?: string }>({ method: 'GET', path: '/version' }));
    return {
      serverVersion: version?.gitVersion,
      nodes: this.nodes.list(),
      groups: this.groups.list(),
      operations: this.operations.list(),
      allowedCommands: this.allowedCommands,
    };
  }

  async liveSurvey(context: ReconcileContext, operation: Operation): Promise<Survey> {
    const { client } = context;
    const labelSelector = `${UID_LABEL}=${operation.metadata.labels?.[UID_LABEL] ?? ''}`;
    // First, so that the versions are no older than the end of an Operation that changed them.
    const operations = await client.list(Operations);
    return {
      ...(await this.cachedSurvey(context, operation)),
      operations,
      nodes: await client.list(Nodes),
      groups: await client.list(RuntimeTaskGroups, { labelSelector }),
    };
  }

  async roster(context: ReconcileContext, operation: Operation, charter: Charter): Promise<Roster> {
    const cached = [
      ...this.groups.ownedBy(operation),
      ...this.groups.lookup(orphansByUidLabel, charter.uidLabel),
    ];
    const groups = new Map(cached.map((group) => [group.metadata.name, group]));
    const lostNodes = new Set<string>();
    const applied = new Set<string>();
    for (const step of charter.plan.filter((each) => !isOver(each))) {
      const { group: name, groupUid, state } = step;
      if (groupUid !== undefined && state !== 'Lost' && groups.get(name)?.metadata.uid !== groupUid) {
        const live = await context.client.find(RuntimeTaskGroups, { name });
        if (live) groups.set(name, live);
        else groups.delete(name);
      }
      const group = groups.get(name);
      const nodes = nodesOf(step, charter.plan);
      const known = new Set(step.lostNodes);
      for (const node of new Set([...nodes, ...((group && chosenBy(group)) ?? [])])) {
        if (lostNodes.has(node) || this.nodes.get({ name: node })) continue;
        if (known.has(node) || (await this.groupObserver.isGone(context, node))) lostNodes.add(node);
      }
      if (group && nodes.every((node) => lostNodes.has(node)) && (await hasApplied(context, step, group)))
        applied.add(name);
    }
    return { operation, charter, groups: [...groups.values()], lostNodes, applied };
  }
}

async function hasApplied(
  { client }: ReconcileContext,
  { commands }: Step,
  { status }: Group,
): Promise<boolean> {
  const number = commands.findIndex(({ kubeadmUpgradeApply }) => kubeadmUpgradeApply) + 1;
  if (number === 0) return false;
  for (const { task: name, state } of status?.progress ?? []) {
    const task = name === undefined ? undefined : await client.find(RuntimeTasks, { name });
    const succeeded = task?.status?.history?.some(
      (past) => past.number === number && past.result === 'Succeeded',
    );
    if (state === 'Succeeded' || succeeded) return true;
  }
  return false;
}

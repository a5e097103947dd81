import { type Node, Nodes } from '@tutti/kube';
import { type Cache, cacheOf, Children, EventRecorder, Finalizers, Ownership, valueOf } from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { type Group, RuntimeTaskGroups } from './api/group.ts';
import { type Operation, Operations } from './api/operation.ts';
import { RuntimeTasks, type Task } from './api/task.ts';
import { ALLOWED_COMMANDS } from './settings.ts';

/** What the reconcilers of the three kinds have in common. Each watches all of these caches. */
@injectable()
export class Services {
  constructor(
    @inject(cacheOf(Operations)) readonly operations: Cache<Operation>,
    @inject(cacheOf(RuntimeTaskGroups)) readonly groups: Cache<Group>,
    @inject(cacheOf(RuntimeTasks)) readonly tasks: Cache<Task>,
    @inject(cacheOf(Nodes)) readonly nodes: Cache<Node>,
    @inject(valueOf(ALLOWED_COMMANDS)) readonly allowedCommands: readonly string[],
    @inject(Children) readonly children: Children,
    @inject(Ownership) readonly ownership: Ownership,
    @inject(Finalizers) readonly finalizers: Finalizers,
    @inject(EventRecorder) readonly events: EventRecorder,
  ) {}
}

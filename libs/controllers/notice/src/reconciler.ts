import { type ConfigMap, ConfigMaps } from '@tutti/kube';
import {
  type Cache,
  cacheOf,
  Children,
  type ObjectReconciler,
  type Outcome,
  type ReconcileContext,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { type Notice, Notices, type NoticeSpec } from './kind.ts';

export const LABELS = { 'tutti.operator/notice': 'true' };
const PUBLISHED = { type: 'Ready', status: true, reason: 'Published', message: 'The ConfigMap is written' };

@injectable()
export class NoticeReconciler implements ObjectReconciler<Notice, NoticeSpec> {
  constructor(
    @inject(cacheOf(ConfigMaps)) private readonly configMaps: Cache<ConfigMap>,
    @inject(Children) private readonly children: Children,
  ) {}

  async reconcile(context: ReconcileContext, notice: Notice, spec: NoticeSpec): Promise<Outcome<Notice>> {
    const text = spec.loud ? spec.message.toUpperCase() : spec.message;
    await this.children.ensure(context, {
      ownerKind: Notices,
      owner: notice,
      kind: ConfigMaps,
      cache: this.configMaps,
      name: notice.metadata.name,
      wanted: () => ({ metadata: { labels: LABELS }, data: { text } }),
    });
    return { status: { length: text.length }, conditions: [PUBLISHED] };
  }
}

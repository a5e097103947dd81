import { type ConfigMap, ConfigMaps, isDeleting } from '@tutti/kube';
import {
  attempt,
  blockedBy,
  type Cache,
  cacheOf,
  Children,
  Problem,
  readSpec,
  type ReconcileContext,
  type Reconciler,
  StatusWriter,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { type Notice, Notices } from './kind.ts';

export const LABELS = { 'tutti.operator/notice': 'true' };
const PUBLISHED = { type: 'Ready', status: true, reason: 'Published', message: 'The ConfigMap is current' };

/** The decision: a pure function of what is observed. */
function textOf(notice: Notice): string | Problem {
  const spec = readSpec(Notices, notice);
  if (spec instanceof Problem) return spec;
  return spec.loud ? spec.message.toUpperCase() : spec.message;
}

@injectable()
export class NoticeReconciler implements Reconciler {
  constructor(
    @inject(cacheOf(Notices)) private readonly notices: Cache<Notice>,
    @inject(cacheOf(ConfigMaps)) private readonly configMaps: Cache<ConfigMap>,
    @inject(Children) private readonly children: Children,
    @inject(StatusWriter) private readonly status: StatusWriter,
  ) {}

  async reconcile(context: ReconcileContext): Promise<undefined> {
    const notice = this.notices.get(context.key);
    // The garbage collector removes the ConfigMap with its owner.
    if (!notice || isDeleting(notice)) return;

    const text = textOf(notice);
    const problem = text instanceof Problem ? text : await this.publish(context, notice, text);
    const fields = { length: typeof text === 'string' && !problem ? text.length : undefined };
    await this.status.write(context, Notices, notice, fields, [problem ? blockedBy(problem) : PUBLISHED]);
    if (problem) throw problem;
  }

  private publish(context: ReconcileContext, notice: Notice, text: string): Promise<Problem | undefined> {
    return attempt('write the ConfigMap', () =>
      this.children.ensure(context, {
        ownerKind: Notices,
        owner: notice,
        kind: ConfigMaps,
        cache: this.configMaps,
        name: notice.metadata.name,
        wanted: () => ({ metadata: { labels: LABELS }, data: { text } }),
      }),
    );
  }
}

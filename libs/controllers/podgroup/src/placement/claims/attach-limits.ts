import { keyOf } from '@tutti/kube';
import type { ClusterView } from '../../cluster/view.ts';
import { ensure } from '../collections.ts';
import { addItem, type Undo, undoAll } from './undo.ts';
import type { Attachment, VolumeState } from './volume-tallies.ts';

/** Counts each node's volumes against the limits in its CSINode. A volume that pods share counts once. */
export class AttachLimits {
  /** By node, then by driver. Only for the nodes that were asked about. */
  private readonly handles = new Map<string, Map<string, Set<string>>>();

  constructor(
    private readonly cluster: ClusterView,
    private readonly state: VolumeState,
  ) {}

  /** The driver whose limit these would exceed. */
  exceededBy(node: string, attachments: readonly Attachment[]): string | undefined {
    return attachments.find(({ driver }) => {
      const limit = this.limitOf(node, driver);
      if (limit === undefined) return false;
      const attached = this.attachedOn(node, driver);
      const added = attachments.filter((each) => each.driver === driver && !attached.has(each.handle));
      return added.length > 0 && attached.size + new Set(added.map(({ handle }) => handle)).size > limit;
    })?.driver;
  }

  attach(node: string, attachments: readonly Attachment[]): Undo {
    return undoAll(
      attachments
        .filter(({ driver }) => this.limitOf(node, driver) !== undefined)
        .map(({ driver, handle }) => addItem(this.attachedOn(node, driver), handle)),
    );
  }

  private limitOf(node: string, driver: string): number | undefined {
    return this.state.nodeDrivers.byKey.get(node)?.get(driver)?.limit;
  }

  private attachedOn(node: string, driver: string): Set<string> {
    const byDriver = ensure(this.handles, node, () => new Map<string, Set<string>>());
    return ensure(byDriver, driver, () => new Set(this.heldByOccupants(node, driver)));
  }

  private *heldByOccupants(node: string, driver: string): Iterable<string> {
    for (const { namespace, claims } of this.cluster.occupantsOf(node)) {
      for (const name of claims?.volumes ?? []) {
        const volume = this.state.volumes.indexed(keyOf({ namespace, name }))[0];
        if (volume?.attachment?.driver === driver) yield volume.attachment.handle;
      }
    }
  }
}

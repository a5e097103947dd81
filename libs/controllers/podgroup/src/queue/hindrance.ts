import type { Pod } from '@tutti/kube';
import { portInUse } from '../cluster/host-ports.ts';
import { selects } from '../cluster/labels.ts';
import { addTo, timesIn } from '../cluster/resources.ts';
import type { ClusterView } from '../cluster/view.ts';
import { groupBy } from '../placement/collections.ts';
import { allows } from '../placement/node-constraints.ts';
import { rulesOf } from '../placement/pod-rules.ts';
import type { Lack } from './earmark.ts';
import type { Candidate, Nodes } from './verdict.ts';

/** Whether a later gang on these nodes could get in the way of a waiting one. It is far cheaper than an earmark. */
export function hindranceBy(
  later: Candidate,
  nodes: Nodes,
  view: ClusterView,
): (waiting: Candidate, lack: Lack) => boolean {
  const byNode = groupBy(later.members, ({ metadata }) => view.nodes.get(nodes.get(metadata.uid) ?? ''));
  const sites = [...byNode].flatMap(([node, pods]) => {
    const taken: Record<string, number> = {};
    for (const pod of pods) addTo(taken, rulesOf(pod).requests);
    return node ? { node, pods: oneOfEachKind(pods), taken, free: view.freeOn(node.name) } : [];
  });
  return ({ members }, lack) =>
    oneOfEachKind(members).some((member) =>
      sites.some(({ node, pods, taken, free }) => {
        const { requests, constraints } = rulesOf(member);
        if (!allows(node, constraints)) return false;
        // What it lacks is no resource of this node, but perhaps a device, a volume or distance from other pods.
        if (!lack.resources.some((resource) => resource in node.allocatable)) return true;
        if (pods.some((pod) => excludes(pod, member) || excludes(member, pod))) return true;
        const most = Math.min(members.length, timesIn(node.allocatable, requests));
        return Object.entries(taken).some(
          ([name, amount]) => Math.max((free[name] ?? 0) - amount, 0) < most * (requests[name] ?? 0),
        );
      }),
    );
}

function oneOfEachKind(pods: readonly Pod[]): Pod[] {
  return [...new Map(pods.map((pod) => [rulesOf(pod).id, pod])).values()];
}

function excludes(pod: Pod, other: Pod): boolean {
  const { hostPorts, antiAffinity } = rulesOf(pod);
  return (
    portInUse(hostPorts, rulesOf(other).hostPorts) !== undefined ||
    antiAffinity.some(({ selector }) => selects(selector, { labels: other.metadata.labels ?? {} }))
  );
}

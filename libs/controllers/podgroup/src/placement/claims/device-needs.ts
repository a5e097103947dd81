// Which ResourceClaims a pod has or will have, whatever the node.
import { keyOf } from '@tutti/kube';
import type { ResourceList } from '../../cluster/resources.ts';
import { type DeviceClaimInfo, type DeviceSpec, type DeviceState, generatedId } from './device-tallies.ts';
import type { PodResourceClaim } from './pod-claims.ts';

export interface DeviceNeed extends Pick<DeviceClaimInfo, 'spec' | 'allocation' | 'consumers'> {
  /** The same for all pods that share the claim. */
  key: string;
  /** For messages. A claim from a template has none, since its name changes with the pod's. */
  name?: string;
  /** The template from which it has yet to be made. */
  awaits?: string;
}

export interface DeviceNeeds {
  claims: readonly DeviceNeed[];
  blocked?: string;
}

export function deviceNeedsOf(
  pod: { namespace?: string; uid: string },
  references: readonly PodResourceClaim[],
  state: DeviceState,
): DeviceNeeds {
  const each = references.flatMap((reference) => needOf(pod, reference, state) ?? []);
  const claims = each.filter((need) => typeof need !== 'string');
  return {
    // A pod may name a claim twice.
    claims: [...new Map(claims.map((claim) => [claim.key, claim])).values()],
    blocked: each.find((need) => typeof need === 'string'),
  };
}

/** A string says why no node can have the pod. */
function needOf(
  { namespace, uid }: { namespace?: string; uid: string },
  { name, resourceClaimName, resourceClaimTemplateName: template }: PodResourceClaim,
  { claims, templates }: DeviceState,
): DeviceNeed | string | undefined {
  if (resourceClaimName !== undefined) {
    const key = keyOf({ namespace, name: resourceClaimName });
    const claim = claims.byKey.get(key);
    if (!claim) return `ResourceClaim ${resourceClaimName} does not exist`;
    if (claim.isDeleting) return `ResourceClaim ${resourceClaimName} is being deleted`;
    return { ...claim, key, name: resourceClaimName };
  }
  if (template === undefined) return undefined;
  const key = generatedId(uid, name);
  const made = claims.indexed(key).find(({ isDeleting }) => !isDeleting);
  if (made) return { ...made, key };
  // To wait for the claim could be for ever, if two gangs each had half of a quota on claims.
  const spec = templates.byKey.get(keyOf({ namespace, name: template }));
  return spec
    ? { key, spec, consumers: [], awaits: template }
    : `ResourceClaimTemplate ${template} does not exist`;
}

/** Of several classes with the same `extendedResourceName`, the newest serves it. */
function classServing(resource: string, { classes }: DeviceState): string | undefined {
  return classes
    .indexed(resource)
    .toSorted((a, b) => b.created.localeCompare(a.created) || a.name.localeCompare(b.name))[0]?.name;
}

/** The claim that the scheduler makes as it places a pod that asks for these. */
export function extendedSpecOf(amounts: ResourceList, state: DeviceState): DeviceSpec {
  return {
    requests: Object.entries(amounts).flatMap(([name, count]) => {
      const deviceClassName = classServing(name, state);
      return deviceClassName === undefined ? [] : [{ name, exactly: { deviceClassName, count } }];
    }),
  };
}

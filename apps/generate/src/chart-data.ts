import { Pods, resourceName } from '@tutti/kube';
import { featureFlag } from '@tutti/manager';
import {
  type CustomKind,
  type ControllerDescriptor,
  type Feature,
  type Permission,
  permissionsOf,
  type PolicyRule,
  rulesByScope,
} from '@tutti/runtime';
import { chartChoicesOf, choiceKeyOf } from './choices.ts';
import { switchPathOf } from './switches.ts';

/** What the built-in roles gain. Status stays the manager's, and cluster-scoped kinds the administrator's. */
function userRulesOf(kinds: readonly CustomKind[]): Record<'view' | 'edit', PolicyRule[]> {
  const namespaced = kinds.filter((kind) => kind.namespaced);
  const rule = ({ group, plural }: CustomKind, suffix: string, verbs: string[]): PolicyRule => ({
    apiGroups: [group],
    resources: [plural + suffix],
    verbs,
  });
  return {
    view: namespaced.flatMap((kind) => [
      rule(kind, '', ['get', 'list', 'watch']),
      ...(kind.statusSubresource ? [rule(kind, '/status', ['get'])] : []),
      ...(kind.scale ? [rule(kind, '/scale', ['get'])] : []),
    ]),
    edit: namespaced.flatMap((kind) => [
      rule(kind, '', ['create', 'update', 'patch', 'delete', 'deletecollection']),
      ...(kind.scale ? [rule(kind, '/scale', ['update', 'patch'])] : []),
    ]),
  };
}

/** What the chart's templates need to know of a controller. */
export function chartDataOf(controller: ControllerDescriptor): Record<string, unknown> {
  const { name, features = [] } = controller;
  return {
    name,
    own: needsOf(name, controller),
    choices: chartChoicesOf(controller).map(({ key, flag }) => ({ key, flag })),
    features: features.map((feature) => ({
      name: feature.name,
      flag: featureFlag(name, feature.name),
      switch: switchPathOf(name, feature.name),
      requires: feature.requires,
      ...needsOf(name, feature),
    })),
  };
}

/** The chart adds these up, over a controller and its enabled features. */
function needsOf(controller: string, part: ControllerDescriptor | Feature): Record<string, unknown> {
  const { kinds = [], reconcilers = [], permissions = [] } = part;
  return {
    reconciles: reconcilers.length > 0,
    clusterScoped: kinds.some((kind) => !kind.namespaced),
    kinds: kinds.map(resourceName),
    userRules: userRulesOf(kinds),
    ...rightsOf(permissionsOf({ ...part, permissions: permissions.filter(({ unless }) => !unless) })),
    conditional: permissions.flatMap(({ unless, ...permission }) =>
      unless
        ? {
            key: choiceKeyOf(controller, unless.setting),
            default: unless.setting.default,
            unless: unless.is,
            rights: rightsOf([permission]),
          }
        : [],
    ),
  };
}

function rightsOf(permissions: Permission[]): Record<string, unknown> {
  const anywhere = permissions.filter(({ namespace }) => !namespace);
  const { cluster, watched, fixed } = rulesByScope(permissions);
  return {
    createsPods: anywhere.some(
      ({ resource, subresource, verbs }) =>
        resourceName(resource) === resourceName(Pods) && !subresource && verbs.includes('create'),
    ),
    clusterRules: cluster,
    watchedNamespaceRules: watched,
    fixedNamespaceRules: Object.fromEntries(fixed),
  };
}

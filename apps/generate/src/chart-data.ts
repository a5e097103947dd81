import { type ControllerDescriptor, isClusterScoped, type Permission, permissionsOf } from '@tutti/runtime';

interface PolicyRule {
  apiGroups: string[];
  resources: string[];
  resourceNames?: readonly string[];
  verbs: readonly string[];
}

export function rulesOf(permissions: readonly Permission[]): PolicyRule[] {
  return permissions.map(({ resource, subresource, names, verbs }) => ({
    apiGroups: [resource.group],
    resources: [subresource ? `${resource.plural}/${subresource}` : resource.plural],
    resourceNames: names,
    verbs,
  }));
}

/** What the chart's templates need to know of a controller. */
export function chartDataOf(controller: ControllerDescriptor): Record<string, unknown> {
  const permissions = permissionsOf(controller);
  const anywhere = permissions.filter(({ namespace }) => !namespace);
  const fixedNamespaces = new Set(permissions.flatMap(({ namespace }) => namespace ?? []));
  return {
    name: controller.name,
    clusterScoped: isClusterScoped(controller),
    clusterRules: rulesOf(anywhere.filter(({ resource }) => !resource.namespaced)),
    watchedNamespaceRules: rulesOf(anywhere.filter(({ resource }) => resource.namespaced)),
    fixedNamespaceRules: Object.fromEntries(
      [...fixedNamespaces].map((fixed) => [
        fixed,
        rulesOf(permissions.filter(({ namespace }) => namespace === fixed)),
      ]),
    ),
  };
}

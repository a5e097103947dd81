import { type ControllerDescriptor, healthRulesOf, withAllFeatures } from '@tutti/runtime';
import { Scalar, stringify } from 'yaml';
import { luaOf } from './argocd.ts';
import { celOf } from './flux.ts';

export const GITOPS = 'deploy/gitops';

/** The health checks of every kind that has a reconciler, and so a `Ready` condition, by path. */
export function healthCheckFiles(controllers: readonly ControllerDescriptor[]): Map<string, string> {
  const checks = controllers
    .map(withAllFeatures)
    .flatMap((controller) =>
      controller.kinds
        .filter((kind) => controller.reconcilers.some((reconciler) => reconciler.for === kind))
        .map((kind) => ({ kind, rules: healthRulesOf(controller, kind) })),
    );
  const data = Object.fromEntries(
    checks.map(({ kind: { group, kind }, rules }) => [
      `resource.customizations.health.${group}_${kind}`,
      block(luaOf(rules), Scalar.BLOCK_LITERAL),
    ]),
  );
  const healthCheckExprs = checks.map(({ kind: { group, version, kind }, rules }) => {
    const { inProgress, failed, current } = celOf(rules);
    const folded = (text: string): Scalar => block(text, Scalar.BLOCK_FOLDED);
    return {
      apiVersion: `${group}/${version}`,
      kind,
      inProgress: folded(inProgress),
      failed: folded(failed),
      current: folded(current),
    };
  });
  const argocd = { apiVersion: 'v1', kind: 'ConfigMap', metadata: { name: 'argocd-cm' }, data };
  return new Map([
    [`${GITOPS}/argocd-cm.yaml`, patch("Argo CD's ConfigMap argocd-cm", argocd)],
    [`${GITOPS}/flux-kustomization.yaml`, patch('a Flux Kustomization', { spec: { healthCheckExprs } })],
  ]);
}

function block(text: string, type: Scalar.Type): Scalar {
  return Object.assign(new Scalar(text), { type });
}

function patch(target: string, body: object): string {
  return `# A merge patch for ${target}. See docs/gitops.md.\n${stringify(body, { lineWidth: 110 })}`;
}

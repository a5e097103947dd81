import { Deployments, PodDisruptionBudgets, Pods, Services } from '@tutti/kube';
import { allow, type AuthorRight, type CustomKind, NAMESPACES_PATH } from '@tutti/runtime';
import { PodGroups } from '../engine/gang.ts';

/** `scaling` are the paths under `spec` that only say how many pods run. */
export function podsRight(kind: CustomKind, scaling: string[], ...more: AuthorRight['fields']): AuthorRight {
  return {
    kind,
    fields: [{ path: 'spec', except: scaling }, NAMESPACES_PATH, ...more],
    needs: allow(Pods, ['create']),
    because: 'Tutti makes pods from it.',
  };
}

export function serviceRight(kind: CustomKind, path: string): AuthorRight {
  return {
    kind,
    fields: [{ as: 'serviceSpec', path }],
    needs: allow(Services, ['create']),
    because: "Without that right, the scheduler's Service can only be a ClusterIP Service with ports.",
  };
}

export function budgetRight(kind: CustomKind, workers: string): AuthorRight {
  return {
    kind,
    fields: [`${workers}.retireOnDrain`],
    needs: allow(PodDisruptionBudgets, ['create']),
    because:
      'It makes a PodDisruptionBudget that refuses every eviction, even where the default budgets are off.',
  };
}

/** `edit` covers PodGroups only while a release enables the podgroup controller. */
export function gangRight(kind: CustomKind, spec = 'spec'): AuthorRight {
  return {
    kind,
    fields: [`${spec}.startAsGang`],
    needs: allow(PodGroups, ['create']),
    orCreate: Deployments,
    because: 'It makes a PodGroup, behind which other gangs may have to wait.',
  };
}

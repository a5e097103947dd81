import { ConfigMaps, Deployments, HorizontalPodAutoscalers, Jobs, Pods, Services } from '@tutti/kube';
import { allow, type AuthorRight, NAMESPACES_PATH } from '@tutti/runtime';
import { CONFIG_VERBS } from '../config-role.ts';
import { SERVICE_ACCOUNT } from '../server/names.ts';
import { DSAlerts, DSApis, DSMasters, DSWorkers } from './kinds.ts';

const SPEC = { path: 'spec', except: ['replicas', 'paused', 'hpa'] };

export const AUTHOR_RIGHTS: AuthorRight[] = [
  ...[DSWorkers, DSMasters, DSApis, DSAlerts].flatMap((kind) => [
    {
      kind,
      fields: [SPEC, NAMESPACES_PATH],
      needs: allow(Pods, ['create']),
      because: 'Tutti makes pods from it.',
    },
    // `edit` may not create Roles, so this asks, as RBAC does, for the rights that the Role grants.
    {
      kind,
      fields: [SPEC],
      needs: allow(ConfigMaps, CONFIG_VERBS),
      because: `Tutti grants that right to ${SERVICE_ACCOUNT}, as which the pods run.`,
    },
    {
      kind,
      fields: [{ path: 'spec.schemaJob', with: ['spec.version', 'spec.appVersion', 'spec.datasource'] }],
      needs: allow(Jobs, ['create']),
      because: "Tutti makes a Job from it, which changes the database's schema.",
    },
  ]),
  {
    kind: DSMasters,
    fields: ['spec.hpa'],
    needs: allow(HorizontalPodAutoscalers, ['create']),
    because: 'It makes a HorizontalPodAutoscaler, which may scale any DSWorker.',
  },
  {
    kind: DSApis,
    fields: [SPEC],
    needs: allow(Services, ['create']),
    because: 'It makes a LoadBalancer or NodePort Service.',
  },
  ...[DSApis, DSAlerts].map((kind): AuthorRight => ({
    kind,
    fields: [{ as: 'annotations', path: 'spec.deployment.annotations' }],
    needs: allow(Deployments, ['create']),
    because: 'They are put on a Deployment, and other controllers act on keys that have a prefix.',
  })),
];

import { randomUUID } from 'node:crypto';
import { statSync, truncateSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { eventually, messageOf } from '../eventually.ts';
import { type AuditedRequest, AuditLog } from '../harness/audit-log.ts';
import { accessTo, type ApiServerAddress } from './api-server.ts';
import { Etcd, type Snapshot } from './etcd.ts';
import { getText, postJson } from './http.ts';
import type { Access } from './kubeconfig.ts';
import { LOOPBACK_USER } from './state.ts';

const SYSTEM_NAMESPACES = ['default', 'kube-node-lease', 'kube-public', 'kube-system'];
const ADMISSION = 'admissionregistration.k8s.io/v1';
const WAIT = { timeout: 10_000 };
/** kube-apiserver's fixed 30 s, and a margin for a timer that fires late on a loaded machine. */
const REST_MAPPER_LIFETIME_MS = 32_000;

/** The state of an API server that has just started, to which it can be reset. */
export class Baseline {
  private constructor(
    private readonly address: ApiServerAddress,
    private readonly snapshot: Snapshot,
    private readonly groups: string,
  ) {}

  static async record(address: ApiServerAddress): Promise<Baseline> {
    const access = accessTo(address, 'harness');
    // The server makes these a moment after it is ready.
    for (const path of [...SYSTEM_NAMESPACES, 'default/services/kubernetes']) {
      await eventually(() => getText(access, `/api/v1/namespaces/${path}`));
    }
    return new Baseline(address, await new Etcd(address.state).snapshot(), await getText(access, '/apis'));
  }

  /** Throws if it cannot be sure that nothing of the last user is left, in etcd or in the server's memory. */
  async reset(): Promise<void> {
    const { auditLog } = this.address.state;
    const access = accessTo(this.address, 'harness');
    const log = new AuditLog(auditLog);
    await eventually(() => {
      // The log has no end for a request that was not authenticated.
      const open = log.read().find(({ finished, code }) => !finished && code !== 401);
      if (open) throw new Error(`${open.user} still has a request open: ${open.uri}`);
    }, WAIT);
    const requests = log.read();
    truncateSync(auditLog);

    await this.restoreEtcd();
    await awaitPolicyReload(access);
    await eventually(async () => {
      if ((await getText(access, '/apis')) !== this.groups) throw new Error('discovery lists other groups');
    }, WAIT);
    await this.restoreEtcd();
    await awaitEmptyRestMapper(requests);
    if (statSync(auditLog).size > 0) throw new Error('somebody still sends it requests');
  }

  /** Repeats until nothing differs, since the server's own controllers react to the first round. */
  private async restoreEtcd(): Promise<void> {
    const etcd = new Etcd(this.address.state);
    await eventually(async () => {
      const [changed] = await etcd.restore(this.snapshot);
      if (changed) throw new Error(`${changed} keeps changing`);
    }, WAIT);
  }
}

/**
 * Admission looks up an owner's kind in a REST mapper, which is filled on first use and emptied only by a timer.
 * Until then it would refuse owners of the next borrower's kinds. A probe would fill it again, so this goes by
 * the clock.
 */
async function awaitEmptyRestMapper(requests: readonly AuditedRequest[]): Promise<void> {
  const fill = requests.findLast(({ user }) => user === LOOPBACK_USER);
  if (!fill) return;
  await sleep(Math.max(0, fill.receivedAt + REST_MAPPER_LIFETIME_MS - Date.now()), undefined, { ref: false });
}

/**
 * The server follows roles and webhooks as they change, but reloads admission policies only once a second.
 * So this adds a policy, which concerns no other object, and waits for its effect.
 */
async function awaitPolicyReload(access: Access): Promise<void> {
  const name = `reset-${randomUUID()}`;
  const create = (plural: string, kind: string, spec: object): Promise<string> =>
    postJson(access, `/apis/${ADMISSION}/${plural}`, {
      apiVersion: ADMISSION,
      kind,
      metadata: { name },
      spec,
    });
  const rule = { apiGroups: [''], apiVersions: ['v1'], resources: ['configmaps'], resourceNames: [name] };
  await create('validatingadmissionpolicies', 'ValidatingAdmissionPolicy', {
    matchConstraints: { resourceRules: [{ ...rule, operations: ['CREATE'] }] },
    validations: [{ expression: 'false', message: 'reloaded' }],
  });
  await create('validatingadmissionpolicybindings', 'ValidatingAdmissionPolicyBinding', {
    policyName: name,
    validationActions: ['Deny'],
  });
  await eventually(async () => {
    const path = '/api/v1/namespaces/default/configmaps?dryRun=All';
    const answer = await postJson(access, path, { metadata: { name } }).catch(messageOf);
    if (!answer.includes('reloaded')) throw new Error(`a new policy has no effect: ${answer}`);
  }, WAIT);
}

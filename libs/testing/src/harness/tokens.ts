import { readFileSync } from 'node:fs';
import { type KubeClient, type ObjectKey, type Pod, resourcePath, ServiceAccounts } from '@tutti/kube';

const YEAR_SECONDS = 365 * 24 * 3600;

/** With `pod`, the token is bound to it and names its node, like one that a kubelet mounts. */
export async function serviceAccountToken(
  client: KubeClient,
  account: ObjectKey,
  pod?: Pod,
): Promise<string> {
  const { status } = await client.request<{ status: { token: string } }>({
    method: 'POST',
    path: resourcePath(ServiceAccounts, account, 'token'),
    body: {
      apiVersion: 'authentication.k8s.io/v1',
      kind: 'TokenRequest',
      spec: {
        expirationSeconds: YEAR_SECONDS,
        boundObjectRef: pod && {
          apiVersion: 'v1',
          kind: 'Pod',
          name: pod.metadata.name,
          uid: pod.metadata.uid,
        },
      },
    },
  });
  return status.token;
}

/** How the audit log names the service account token in a kubeconfig, if it holds one. */
export function credentialIdIn(kubeconfig: string): string | undefined {
  try {
    const [, claims = ''] = /\beyJ[\w-]+\.([\w-]+)\./.exec(readFileSync(kubeconfig, 'utf8')) ?? [];
    return `JTI=${(JSON.parse(Buffer.from(claims, 'base64url').toString()) as { jti: string }).jti}`;
  } catch {
    // Tests also start managers with a kubeconfig that is broken or missing.
    return undefined;
  }
}

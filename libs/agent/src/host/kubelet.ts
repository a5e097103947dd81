import * as z from 'zod';
import { probeUrl } from './health.ts';
import { parseNodeFile } from './node-files.ts';
import type { HostRoot } from './root.ts';

export const KUBELET_UNIT = 'kubelet.service';
const KUBELET_CONFIG = '/var/lib/kubelet/config.yaml';

const LOOPBACK_FOR: Partial<Record<string, string>> = { '0.0.0.0': '127.0.0.1', '::': '::1' };

const configSchema = z.object({
  staticPodPath: z.string().default('/etc/kubernetes/manifests'),
  healthzBindAddress: z.string().default('127.0.0.1'),
  healthzPort: z.number().int().min(0).max(65_535).default(10_248),
});

export interface KubeletSettings {
  manifests: string;
  /** Absent where the endpoint is switched off. */
  health?: URL;
}

export function kubeletSettings(config: string): KubeletSettings {
  const { staticPodPath, healthzBindAddress, healthzPort } = parseNodeFile(
    KUBELET_CONFIG,
    config,
    configSchema,
  );
  const host = LOOPBACK_FOR[healthzBindAddress] ?? healthzBindAddress;
  return {
    manifests: staticPodPath,
    health: healthzPort === 0 ? undefined : probeUrl('http', host, healthzPort, '/healthz'),
  };
}

export async function readKubeletSettings(root: HostRoot): Promise<KubeletSettings> {
  const config = await root.read(KUBELET_CONFIG);
  if (config === undefined)
    throw new Error(`The node has no ${KUBELET_CONFIG}, which kubeadm would have made`);
  return kubeletSettings(config);
}

import { choiceSetting, type Permission, type Watch } from '@tutti/runtime';
import { injectable } from 'tsyringe';
import type { Finding, NodeRequests } from '../admission/hooks.ts';
import type { PodGroupApi } from '../apis.ts';

export const SCALE_UP = choiceSetting({
  name: 'podgroupScaleUp',
  placeholder: 'mode',
  description: 'How a gang that lacks nodes asks a node autoscaler for them',
  choices: ['auto', 'provisioning-request', 'placeholders', 'off'],
  default: 'auto',
});

export const SCALE_UP_PERMISSIONS: readonly Permission[] = [];

export function scaleUpWatches(_api: PodGroupApi): Watch[] {
  return [];
}

@injectable()
export class ScaleUp implements NodeRequests {
  sync(): Promise<Finding<string>> {
    return Promise.resolve({});
  }

  vacate(): Promise<void> {
    return Promise.resolve();
  }
}

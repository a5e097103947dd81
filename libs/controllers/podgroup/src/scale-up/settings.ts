import { isDnsSubdomain } from '@tutti/kube';
import { choiceSetting, type Setting } from '@tutti/runtime';

export const SCALE_UP = choiceSetting({
  name: 'podgroupScaleUp',
  placeholder: 'mode',
  description:
    'How a gang that lacks nodes asks a node autoscaler for them: provisioning-request, placeholders, off, or auto to choose by what the cluster has',
  choices: ['auto', 'provisioning-request', 'placeholders', 'off'],
  default: 'auto',
});

export type ScaleUpMode = ReturnType<typeof SCALE_UP.parse>;

export const PLACEHOLDER_TEMPLATE: Setting<string> = {
  name: 'podgroupPlaceholderTemplate',
  placeholder: 'name',
  description:
    "The PodTemplate, in the manager's namespace, for the placeholder pods that ask a node autoscaler " +
    'for nodes. It also owns them',
  default: 'tutti-placeholder',
  parse(text) {
    // A placeholder's name starts with it.
    if (isDnsSubdomain(text) && text.length <= 200) return text;
    throw new Error(`${JSON.stringify(text)} is not a valid name of at most 200 characters.`);
  },
};

import type { Takeover } from '@tutti/runtime';
import { APIS } from './apis.ts';

export const TAKEOVER: Takeover = {
  predecessors: [
    {
      name: 'the controller of scheduler-plugins',
      kinds: APIS.map(({ kind }) => kind),
      // Its scheduler goes on running, and must not match.
      image: /(^|\/)scheduler-plugins[/-]controller$/,
      deployment: /scheduler-plugins-controller$/,
      staysBecause: "Its scheduler must run until your gangs use Tutti's scheduling gate.",
      advice: [
        "Where you deploy it from, set the controller's replicas to 0 and leave out the PodGroup CRD, or its next upgrade brings both back.",
        'It also keeps the status of ElasticQuotas, and Tutti does not.',
      ],
    },
  ],
};

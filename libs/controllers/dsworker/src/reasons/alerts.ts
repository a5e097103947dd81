import type { ReasonGroup } from '@tutti/runtime';

export const ALERTS: ReasonGroup = {
  title: 'Which alert server sends',
  kinds: ['DSAlert'],
  intro:
    "`SingleLeader` is true when exactly one server sends alerts. Tutti judges that by the pods' number and settings, and does not ask the registry.",
  entries: [
    {
      reasons: ['OneServer'],
      on: ['SingleLeader'],
      class: 'info',
      meaning: 'One server runs, and it stops before it is replaced.',
      action: 'Nothing. Standby servers need DolphinScheduler 3.3 or later.',
    },
    {
      reasons: ['Elected'],
      on: ['SingleLeader'],
      class: 'info',
      meaning: 'The servers elect one of them to send.',
      action: 'Nothing.',
    },
    {
      reasons: ['NoServerReady'],
      on: ['SingleLeader'],
      class: 'warning',
      meaning: 'No server is ready, so alerts wait in the database.',
      action: 'Read the `Ready` condition, which says why.',
    },
    {
      reasons: ['SeveralSenders'],
      on: ['SingleLeader'],
      class: 'warning',
      meaning: 'Several servers run that cannot elect a leader, so each may send every alert.',
      action:
        'If somebody has scaled the Deployment, undo that. If the pods are from the old operator or Tutti 0.1.0, change `spec.replicas` or any setting of the pods to replace them.',
    },
    {
      reasons: ['RolloutNeeded'],
      on: ['SingleLeader'],
      class: 'warning',
      meaning:
        'The pods are from the old operator or Tutti 0.1.0, and are not set up for the election. Tutti leaves them running.',
      action:
        'Change `spec.replicas` or any setting of the pods, such as a variable in `spec.deployment.envs`, to replace them.',
    },
  ],
};

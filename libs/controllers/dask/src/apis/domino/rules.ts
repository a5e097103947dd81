import type { Rule } from '@tutti/runtime';

export const DEFAULT_PORTS = { schedulerPort: 8786, dashboardPort: 8787, workerPort: 3000, nannyPort: 3001 };

export const LOWEST_PORT = 1024;

export const PORT_RANGE: Rule = {
  rule: `self == 0 || self >= ${LOWEST_PORT}`,
  message: `must be from ${LOWEST_PORT} to 65535, or 0 for the default`,
};

const ports = Object.entries(DEFAULT_PORTS).map(
  ([name, fallback]) => `(self.${name} == 0 ? ${fallback} : self.${name})`,
);

export const DISTINCT_PORTS: Rule = {
  rule: ports
    .flatMap((port, index) => ports.slice(index + 1).map((other) => `${port} != ${other}`))
    .join(' && '),
  message: 'schedulerPort, dashboardPort, workerPort and nannyPort must all differ',
};

export const AUTOSCALING_RANGE: Rule = {
  rule: '!has(self.minReplicas) || self.minReplicas <= self.maxReplicas',
  message: 'minReplicas must not exceed maxReplicas',
};

export const ONE_SCALER: Rule = {
  rule: '!has(self.autoscaling) || !has(self.worker.adaptive)',
  message: 'autoscaling and worker.adaptive exclude each other',
};

export const ONE_KEYTAB: Rule = {
  rule: 'has(self.contents) != has(self.secretRef)',
  message: 'needs either contents or secretRef',
};

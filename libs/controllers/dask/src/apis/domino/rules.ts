import type { Rule } from '@tutti/runtime';

export const DEFAULT_PORTS = { schedulerPort: 8786, dashboardPort: 8787, workerPort: 3000, nannyPort: 3001 };

export const LOWEST_PORT = 1024;

export const PORT_RANGE: Rule = {
  rule: `self == 0 || self >= ${LOWEST_PORT}`,
  message: `must be from ${LOWEST_PORT} to 65535, or 0 for the default`,
};

/**
 * The API server excuses an unchanged fault only where it knows every field. Elsewhere an object that was stored
 * with one could get no status and lose no finalizer.
 */
function unlessAlreadyBroken(message: string, holds: (self: string) => string): Rule {
  const rule = `(${holds('self')}) || (oldSelf.hasValue() && !(${holds('oldSelf.value()')}))`;
  return { rule, message, optionalOldSelf: true };
}

export const DISTINCT_PORTS = unlessAlreadyBroken(
  'schedulerPort, dashboardPort, workerPort and nannyPort must all differ',
  (self) => {
    const ports = Object.entries(DEFAULT_PORTS).map(
      ([name, fallback]) => `(${self}.${name} == 0 ? ${fallback} : ${self}.${name})`,
    );
    return `[${ports.join(', ')}].all(port, [${ports.join(', ')}].exists_one(other, other == port))`;
  },
);

export const WORKER_REQUESTS = unlessAlreadyBroken('resources.requests must hold cpu and memory', (self) =>
  ['cpu', 'memory'].map((name) => `${self}.?resources.?requests.?${name}.hasValue()`).join(' && '),
);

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

// Argo CD runs these scripts in Lua 5.1 without the string library.
import type { HealthOverride, HealthRules, ReadyClass } from '@tutti/runtime';

const STATUSES: Record<ReadyClass, string> = {
  healthy: 'Healthy',
  progressing: 'Progressing',
  queued: 'Progressing',
  suspended: 'Suspended',
  blocked: 'Degraded',
  failed: 'Degraded',
};

/** For plain ASCII, JSON's literals are Lua's too. */
const literal = (value: string | number): string => JSON.stringify(value);

/** The health check of one kind. It follows `healthOf`, but Argo CD itself answers for an object that is being deleted. */
export function luaOf({ classes, overrides = [], pauseAnnotation }: HealthRules): string {
  const byReason = [...classes]
    .filter(([, health]) => STATUSES[health] !== 'Degraded')
    .map(([reason, health]) => `  [${literal(reason)}] = ${literal(STATUSES[health])},`);
  return [
    ...(pauseAnnotation ? pauseOf(pauseAnnotation) : []),
    'local status = obj.status or {}',
    'local ready',
    'for _, condition in ipairs(status.conditions or {}) do',
    '  if condition.type == "Ready" then ready = condition end',
    'end',
    'if ready == nil or (ready.observedGeneration or obj.metadata.generation) < obj.metadata.generation then',
    '  return { status = "Progressing", message = "Waiting for Tutti to act on the present spec" }',
    'end',
    'local reason = ready.reason or "Unknown"',
    'local message = reason .. ": " .. (ready.message or "")',
    'if ready.status == "True" then return { status = "Healthy", message = message } end',
    ...overrides.flatMap(overrideOf),
    'local byReason = {',
    ...byReason.sort(),
    '}',
    'return { status = byReason[reason] or "Degraded", message = message }',
    '',
  ].join('\n');
}

function pauseOf(annotation: string): string[] {
  return [
    `if (obj.metadata.annotations or {})[${literal(annotation)}] == "true" then`,
    `  return { status = "Suspended", message = ${literal(`Paused by the annotation ${annotation}`)} }`,
    'end',
  ];
}

function overrideOf({ reason, status, health }: HealthOverride): string[] {
  const tests = [
    ...(reason ? [`reason == ${literal(reason)}`] : []),
    ...Object.entries(status).map(([field, value]) => `status.${field} == ${literal(value)}`),
  ];
  return [
    `if ${tests.join(' and ')} then`,
    `  return { status = ${literal(STATUSES[health])}, message = message }`,
    'end',
  ];
}

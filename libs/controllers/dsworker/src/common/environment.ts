import type { EnvVar } from '@tutti/kube';
import type { Datasource } from './api.ts';

export const REGISTRY_VARIABLE = 'REGISTRY_ZOOKEEPER_CONNECT_STRING';
export const URL_VARIABLE = 'SPRING_DATASOURCE_URL';
export const PASSWORD_VARIABLE = 'SPRING_DATASOURCE_PASSWORD';

export function datasourceEnv(source: Datasource): EnvVar[] {
  const secretKeyRef = source.password_secret_ref;
  return [
    { name: 'SPRING_DATASOURCE_DRIVER_CLASS_NAME', value: source.drive_name },
    { name: URL_VARIABLE, value: source.url },
    { name: 'SPRING_DATASOURCE_USERNAME', value: source.username },
    {
      name: PASSWORD_VARIABLE,
      ...(secretKeyRef ? { valueFrom: { secretKeyRef } } : { value: source.password }),
    },
  ];
}

/** The value that gives a container exactly this text: the kubelet would expand `$(NAME)` and halve `$$`. */
export function literal(text: string): string {
  return /\$[$(]/.test(text) ? text.split('$').join('$$') : text;
}

export function overridden(builtIn: readonly EnvVar[], overrides: readonly EnvVar[] = []): EnvVar[] {
  const names = new Set(overrides.map(({ name }) => name));
  return [...builtIn.filter(({ name }) => !names.has(name)), ...overrides];
}

/** Of several variables with one name, a container gets the last. */
export function findVariable(env: readonly EnvVar[] | undefined, name: string): EnvVar | undefined {
  return env?.findLast((variable) => variable.name === name);
}

import { crdOf, type CustomKind } from '@tutti/runtime';
import { stringify } from 'yaml';

export function crdsYaml(kinds: readonly CustomKind[]): string {
  // Kubernetes reads YAML 1.1, in which words such as `on` and `no` need quotes.
  return kinds
    .map(
      (kind) =>
        `---\n${stringify(crdOf(kind), { schema: 'yaml-1.1', aliasDuplicateObjects: false, lineWidth: 0 })}`,
    )
    .join('');
}

import type { KubeObject, Resource } from '@tutti/kube';

export type AnyObject = KubeObject & { spec?: object; status?: object };

/** For a tool that uses a kind as a user does, with no import of its controller. The plural just adds an "s". */
export function namedKind(apiVersion: string, kind: string, namespaced = true): Resource<AnyObject> {
  const [group = '', version = ''] = apiVersion.split('/');
  return { group, version, kind, plural: `${kind.toLowerCase()}s`, namespaced };
}

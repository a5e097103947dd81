// The fields that connect a server to what lies outside its image.
import type { Volume } from '@tutti/kube';
import { coreType, withRules } from '@tutti/runtime';
import * as z from 'zod';

export const secretKeyRef = z.object({
  name: z.string().min(1).describe('A Secret in the same namespace.'),
  key: z.string().min(1).describe('The key in that Secret.'),
});

/** A rule about which fields are set, for the API server and for the manager alike. */
function withRule<S extends z.ZodObject>(
  schema: S,
  ...rules: { cel: string; holds(value: z.output<S>): boolean; message: string }[]
): S {
  const refined = rules.reduce(
    (result, rule) => result.refine((value) => rule.holds(value), { error: rule.message }),
    schema,
  );
  return withRules(refined, ...rules.map(({ cel, message }) => ({ rule: cel, message })));
}

const address = z
  .string()
  .max(2048)
  .regex(/^https?:\/\/[^\s,@/][^\s,@]*$/, 'must be one http:// or https:// URL, with no user or password');

const plugins = withRule(
  z.object({
    image: z.string().min(1).optional().describe('An image to copy them from. It needs `sh` and `cp`.'),
    path: z
      .string()
      .regex(/^\//, 'must be an absolute path')
      .optional()
      .describe('Their folder in `image`. /opt/dolphinscheduler/plugins if unset.'),
    volume: coreType<Omit<Volume, 'name'>>('Volume')
      .refine(
        (volume) => Object.keys(volume).some((key) => key !== 'name'),
        'must name a source, such as persistentVolumeClaim',
      )
      .optional()
      .describe('A volume that holds them, as in a PodSpec but with no name. It is mounted read-only.'),
    subPath: z.string().min(1).optional().describe('Their folder in `volume`. Its root if unset.'),
  }),
  {
    cel: 'has(self.image) != has(self.volume)',
    holds: ({ image, volume }) => !image !== !volume,
    message: 'set exactly one of image and volume',
  },
  {
    cel: 'has(self.image) ? !has(self.subPath) : !has(self.path)',
    holds: ({ image, path, subPath }) => (image ? !subPath : !path),
    message: 'path goes with image, and subPath with volume',
  },
);

const s3 = withRule(
  z.object({
    bucket: z.string().min(1).describe('An existing bucket.'),
    region: z.string().min(1).default('us-east-1').describe("The bucket's region."),
    endpoint: address.optional().describe("For a store other than Amazon's, such as http://minio:9000."),
    prefix: z
      .string()
      .regex(/^[^/]+(\/[^/]+)*$/, 'must not start or end with a slash')
      .default('dolphinscheduler')
      .describe('The folder in the bucket.'),
    accessKeyIdSecretRef: secretKeyRef
      .optional()
      .describe(
        'Where the pods find the access key. Without it, 3.3 and later use the EC2 instance profile.',
      ),
    secretAccessKeySecretRef: secretKeyRef.optional().describe('Where the pods find the secret access key.'),
  }),
  {
    cel: 'has(self.accessKeyIdSecretRef) == has(self.secretAccessKeySecretRef)',
    holds: (bucket) => !bucket.accessKeyIdSecretRef === !bucket.secretAccessKeySecretRef,
    message: 'set both accessKeyIdSecretRef and secretAccessKeySecretRef, or neither',
  },
);
export type S3 = z.output<typeof s3>;

const storage = withRule(
  z.object({
    claimName: z
      .string()
      .min(1)
      .optional()
      .describe('An existing claim that all servers can mount at once, usually ReadWriteMany.'),
    s3: s3.optional().describe('A bucket in S3, or in a store with its API.'),
  }),
  {
    cel: 'has(self.claimName) != has(self.s3)',
    holds: ({ claimName, s3 }) => !claimName !== !s3,
    message: 'set exactly one of claimName and s3',
  },
);

const etcd = withRule(
  z.object({
    endpoints: z.array(address).min(1).max(32).describe('Its members, such as http://etcd:2379.'),
    namespace: z.string().min(1).optional().describe('The prefix of all keys. dolphinscheduler if unset.'),
    user: z.string().min(1).optional().describe('The user, if etcd asks for one.'),
    passwordSecretRef: secretKeyRef.optional().describe("Where the pods find that user's password."),
  }),
  {
    cel: 'has(self.user) == has(self.passwordSecretRef)',
    holds: ({ user, passwordSecretRef }) => !user === !passwordSecretRef,
    message: 'set both user and passwordSecretRef, or neither',
  },
);
export type Etcd = z.output<typeof etcd>;

const registry = withRule(
  z.object({
    type: z
      .enum(['jdbc', 'etcd'])
      .describe('The kind of registry. A jdbc registry is kept in the database of `datasource`.'),
    etcd: etcd.optional().describe('How to reach etcd.'),
  }),
  {
    cel: "(self.type == 'etcd') == has(self.etcd)",
    holds: ({ type, etcd }) => (type === 'etcd') === Boolean(etcd),
    message: 'set etcd if the type is etcd, and only then',
  },
);

export const backendFields = {
  plugins: plugins
    .optional()
    .describe('For 3.3 and later: a folder that holds task-plugins, storage-plugins and the like.'),
  storage: storage.optional().describe('Where uploaded resources are kept. Give every kind the same.'),
  registry: registry.optional().describe('A registry in place of ZooKeeper. Give every kind the same.'),
};

/** For a whole spec. */
export function withOneRegistry<S extends z.ZodObject>(spec: S): S {
  return withRule(spec, {
    cel: "!has(self.registry) || !has(self.zookeeper_connect) || self.zookeeper_connect == ''",
    holds: ({ registry, zookeeper_connect }) => !registry || !zookeeper_connect,
    message: 'set only one of registry and zookeeper_connect',
  });
}

// Before 3.1.1 a comma would name two groups, and the name is part of a path in the registry.
export const workerGroup = z
  .string()
  .max(255)
  .regex(/^[^\s,/$]+( [^\s,/$]+)*$/, 'must be one name, with no comma, slash or dollar sign')
  .optional()
  .describe(
    'The worker group that these workers join. DolphinScheduler 3.1.1 to 3.2.2 does not support this.',
  );

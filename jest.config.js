export const shared = {
  testEnvironment: 'node',
  roots: ['<rootDir>/apps', '<rootDir>/libs'],
  extensionsToTreatAsEsm: ['.ts'],
  setupFiles: ['reflect-metadata'],
  // As in the bundle. Each test file would load client-node's thousand generated modules anew.
  moduleNameMapper: {
    '^@kubernetes/client-node$': '@kubernetes/client-node/dist/config.js',
    '^(\\./gen/index\\.js|hpagent|socks|socks-proxy-agent)$': '<rootDir>/apps/manager/left-out.js',
  },
  transform: {
    '\\.ts$': [
      '@swc/jest',
      {
        jsc: {
          target: 'es2023',
          parser: { syntax: 'typescript', decorators: true },
          // No decorator metadata: esbuild emits none, so tests must fail where the bundle would.
          transform: { legacyDecorator: true, verbatimModuleSyntax: true },
          experimental: { keepImportAttributes: true },
        },
      },
    ],
  },
};

export default {
  // Each integration file boots a control plane of its own, which needs about one core.
  maxWorkers: 2,
  testTimeout: 180_000,
  // A worker keeps the modules of every file that it ran, and then spends its time collecting garbage.
  workerIdleMemoryLimit: '512MB',
  projects: [
    { ...shared, displayName: 'unit', testMatch: ['<rootDir>/**/src/**/*.test.ts'] },
    { ...shared, displayName: 'integration', testMatch: ['<rootDir>/**/test/**/*.test.ts'] },
  ],
};

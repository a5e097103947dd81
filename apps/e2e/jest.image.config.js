import endToEnd from './jest.config.js';

export default {
  ...endToEnd,
  displayName: 'image',
  testMatch: ['<rootDir>/apps/e2e/image/*.test.ts'],
  testEnvironment: 'node',
  // The first run installs its tools, and the build downloads every package.
  testTimeout: 1_200_000,
};

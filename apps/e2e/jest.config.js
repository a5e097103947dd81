import { join } from 'node:path';
import { shared } from '../../jest.config.js';

export default {
  ...shared,
  rootDir: join(import.meta.dirname, '../..'),
  displayName: 'e2e',
  testMatch: ['<rootDir>/apps/e2e/suites/*.test.ts'],
  testEnvironment: '<rootDir>/apps/e2e/environment.js',
  testTimeout: 360_000,
  verbose: true,
  // Repeats each failure at the end, where a shortened log still shows it.
  reporters: ['default', ['summary', { summaryThreshold: 0 }]],
};

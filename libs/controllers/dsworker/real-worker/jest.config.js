import { join } from 'node:path';
import { shared } from '../../../../jest.config.js';

export default {
  ...shared,
  rootDir: join(import.meta.dirname, '../../../..'),
  displayName: 'dolphinscheduler',
  testMatch: ['<rootDir>/libs/controllers/dsworker/real-worker/*.test.ts'],
  testTimeout: 360_000,
  verbose: true,
};

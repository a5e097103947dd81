import { integration, workers } from './jest.config.js';

export default {
  ...workers,
  ...integration,
  displayName: 'slow',
  testMatch: ['<rootDir>/**/test/**/*.slow.test.ts'],
};

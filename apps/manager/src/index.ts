export { CONTROLLERS } from './controllers.ts';
export { featureFlag, managerFlags, settingFlag } from './flags.ts';

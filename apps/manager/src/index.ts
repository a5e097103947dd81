export { CONTROLLERS } from './controllers.ts';
export { featureFlag, managerFlags, settingFlag } from './flags.ts';
export { REASON_CATALOGUES } from './reasons.ts';

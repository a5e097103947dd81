export { CONTROLLERS } from './controllers.ts';
export { featureFlag, managerFlags } from './flags.ts';

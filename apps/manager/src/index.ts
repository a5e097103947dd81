export { CONTROLLERS } from './controllers.ts';
export { managerFlags } from './flags.ts';
export { crdsYaml } from './print-crds.ts';

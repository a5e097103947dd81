export { type NodeInfo, nodeInfoOf } from '../cluster/nodes.ts';
export * from '../placement/node-constraints.ts';

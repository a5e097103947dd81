export * from '../cluster/resources.ts';

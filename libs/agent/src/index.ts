export * from './journal.ts';
export * from './loop.ts';
export * from './protocol.ts';

// Prints the pool's socket, and serves it until stdin closes: the kernel does that however the parent ends.
import { ApiServerPool } from './pool.ts';

const pool = new ApiServerPool(console.error);
// The sandboxes' watchdogs then end the servers.
process.stdin.on('close', () => process.exit()).resume();
await pool.listen();
console.log(pool.socket);

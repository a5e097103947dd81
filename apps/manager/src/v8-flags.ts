import { setFlagsFromString } from 'node:v8';

// V8 sizes its heap for speed: the young generation grows to 32 MiB or more, and the old one to four times what
// is live. A manager mostly waits for the API server, so it gains little from either.
setFlagsFromString('--semi-space-growth-factor=1');
setFlagsFromString('--heap-growing-percent=50');

// Work comes in short bursts, in which the optimizing compiler costs more than its code saves. For undici's
// WebAssembly parser it also takes 10 MiB.
setFlagsFromString('--no-turbo-inlining');
setFlagsFromString('--no-wasm-dynamic-tiering');
setFlagsFromString('--no-wasm-tier-up');

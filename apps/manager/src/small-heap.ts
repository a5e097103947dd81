import { setFlagsFromString } from 'node:v8';

// V8 sizes its heap for speed: the young generation grows to 32 MiB or more, and the old one to four times what
// is live. A manager mostly waits for the API server, so it gains little from either.
setFlagsFromString('--semi-space-growth-factor=1');
setFlagsFromString('--heap-growing-percent=50');

// Takes the place of undici's index in the bundle, which would load its fetch, WebSocket, cache and mocks too.
import connect from 'undici/lib/api/api-connect.js';
import Dispatcher from 'undici/lib/dispatcher/dispatcher.js';

// ProxyAgent opens its tunnels with it.
Dispatcher.prototype.connect = connect;

export { default as Pool } from 'undici/lib/dispatcher/pool.js';
export { default as ProxyAgent } from 'undici/lib/dispatcher/proxy-agent.js';

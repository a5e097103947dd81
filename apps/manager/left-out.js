// Takes the place of client-node's request code in the bundle. Tutti uses only its kubeconfig and credentials.
function refuse() {
  throw new Error("client-node's own requests are left out of the bundle");
}

/** The imports of client-node that this file replaces. */
export const LEFT_OUT = /^(undici|hpagent|socks|socks-proxy-agent|\.\/gen\/index\.js)$/;

export {
  refuse as Agent,
  refuse as createConfiguration,
  refuse as HttpProxyAgent,
  refuse as HttpsProxyAgent,
  refuse as ProxyAgent,
  refuse as ServerConfiguration,
  refuse as SocksClient,
  refuse as SocksProxyAgent,
};

// Stand-ins for what would run inside pods and on nodes.
export {};

/** Features that need more of the chart than permissions, and so have a section of the values to themselves. */
const OWN_SECTION: Record<string, string | undefined> = { 'runtimetaskgroup.agent': 'agent.enabled' };

/** The dotted path of the one value that switches a feature. */
export function switchPathOf(controller: string, feature: string): string {
  return OWN_SECTION[`${controller}.${feature}`] ?? `controllers.${controller}.${feature}`;
}

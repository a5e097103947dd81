import { isLabelValue } from '@tutti/kube';
import { hashOf, randomSuffix, shorten } from '@tutti/runtime';

export const SERVICE_ACCOUNT = 'ds-service-account';
export const ROLE = 'ds-role';
/** The pods' subdomain, and so the name of the headless Service that makes their host names resolve. */
export const SUBDOMAIN = 'ds-service';
export const SUBDOMAIN_LABELS = { 'service-name': SUBDOMAIN };
/** Selects the same pods, under the name that the upstream operator gave it. */
export const MASTERS_SERVICE = 'ds-operator-service';
export const ALERT_SERVICE = 'ds-alert-service';
export const LOG_VOLUME = 'ds-log';
export const LIB_VOLUME = 'ds-soft';

const MAX_LABEL_LENGTH = 63;
const POD_INFIX = '-pod';
const POD_SUFFIX_LENGTH = 6;

/** An object's name may hold dots and 253 characters; a host or container name may not. */
export function dnsLabelOf(name: string, maxLength = MAX_LABEL_LENGTH): string {
  return shorten(name.replaceAll('.', '-'), maxLength);
}

/** A name that is also a valid host name. */
export function newPodName(ownerName: string): string {
  const stem = dnsLabelOf(ownerName, MAX_LABEL_LENGTH - POD_INFIX.length - POD_SUFFIX_LENGTH);
  return stem + POD_INFIX + randomSuffix(POD_SUFFIX_LENGTH);
}

export function isUpstreamPodName(podName: string, ownerName: string): boolean {
  const prefix = ownerName + POD_INFIX;
  return podName.startsWith(prefix) && /^[0-9a-z]{6}$/.test(podName.slice(prefix.length));
}

/** The text itself where a label can hold it, else something that stands for it alone. */
export function labelValueOf(text: string): string {
  const short = shorten(text, MAX_LABEL_LENGTH);
  return isLabelValue(short) ? short : hashOf(text);
}

import { isOpen, type MaintenanceWindow } from './window.ts';

const night: MaintenanceWindow = { days: ['Sat'], startTime: '22:00', endTime: '02:00' };
const berlin = { startTime: '03:00', endTime: '04:00', timeZone: 'Europe/Berlin' };

// 2030-01-05 is a Saturday.
test.each<[MaintenanceWindow, string, boolean | undefined]>([
  [night, '2030-01-05T21:59', false],
  [night, '2030-01-05T22:00', true],
  [night, '2030-01-06T00:00', true],
  [night, '2030-01-06T02:00', false],
  [night, '2030-01-05T01:00', false],
  [night, '2030-01-06T23:00', false],
  [{ ...night, timeZone: 'Pacific/Auckland' }, '2030-01-05T09:30', true],
  [berlin, '2030-01-05T02:30', true],
  [berlin, '2030-07-05T02:30', false],
  [berlin, '2030-07-05T01:30', true],
  [{ days: ['Sat'], startTime: '00:00', endTime: '00:00' }, '2030-01-05T23:59', true],
  [{ days: ['Sat'], startTime: '00:00', endTime: '00:00' }, '2030-01-06T00:00', false],
  [{ ...berlin, timeZone: 'Mars/Olympus' }, '2030-01-05T02:30', undefined],
])('whether %j is open at %s UTC', (window, time, expected) => {
  expect(isOpen(window, new Date(`${time}Z`))).toBe(expected);
});

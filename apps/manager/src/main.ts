import 'reflect-metadata';
import { runCommand } from './cli.ts';
import { CONTROLLERS } from './controllers.ts';

void runCommand(CONTROLLERS);

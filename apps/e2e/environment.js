import { TestEnvironment } from 'jest-environment-node';

/** Lets a suite save evidence at the moment of a failure, before any hook has cleaned up. */
export default class EndToEndEnvironment extends TestEnvironment {
  async handleTestEvent(event) {
    if (event.name === 'test_fn_failure' || event.name === 'hook_failure') {
      await this.global.onFailure?.(event.test?.name ?? event.hook.type);
    }
  }
}

// Plain JavaScript, since scripts/generate.js reads it too: run `make proto` after a change.

/**
 * The contract revision that added each request field ("Message.field") and each enum value that a request can hold
 * ("ENUM_VALUE"). What the first release had, at revision 0, is not listed.
 */
export const ADDED_IN = new Map([
  ["Agent.settings", 1],
  ["ModelSettings.temperature", 1],
  ["ModelSettings.maxOutputTokens", 1],
  ["ModelSettings.reasoningEffort", 1],
  ["RunRequest.model", 1],
  ["RunRequest.settings", 1],
]);

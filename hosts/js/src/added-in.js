// Plain JavaScript, since scripts/generate.js reads it too: run `make proto` after a change.

/**
 * The contract revision that added each request field ("Message.field") and each enum value that a request can hold
 * ("ENUM_VALUE"). A message or enum that no request could hold before is listed whole, by its name, and a new RPC by
 * the name of its request. What the first release had, at revision 0, is not listed.
 */
export const ADDED_IN = new Map([
  ["Agent.compaction", 1],
  ["Agent.requireOutcome", 1],
  ["Agent.settings", 1],
  ["Answer.argumentsJson", 1],
  ["Answer.message", 1],
  ["CreateSessionRequest.account", 1],
  ["IF_BUSY_STEER", 1],
  ["ModelSettings.temperature", 1],
  ["ModelSettings.maxOutputTokens", 1],
  ["ModelSettings.reasoningEffort", 1],
  ["RunRequest.account", 1],
  ["RunRequest.attachments", 1],
  ["RunRequest.handleId", 1],
  ["RunRequest.history", 1],
  ["RunRequest.model", 1],
  ["RunRequest.retry", 1],
  ["RunRequest.settings", 1],
  ["ServeToolsRequest.brokenStream", 1],
  ["SpawnRequest.account", 1],
  ["SpawnRequest.history", 1],
  ["StreamRunRequest.includeDrafts", 1],
  ["Tool.version", 1],
  ["ToolResult.attachments", 1],
  ["WakeRequest.attachments", 1],
  ["WakeRequest.retry", 1],
  ["WatchRequest.includeDrafts", 1],

  ["DeleteAccountRequest", 1],
  ["DeleteAgentRequest", 1],
  ["DeleteScheduleRequest", 1],
  ["DeleteToolRequest", 1],
  ["DrainToolsRequest", 1],
  ["GetAccountRequest", 1],
  ["GetAttachmentRequest", 1],
  ["GetModelRequestRequest", 1],
  ["ListAccountsRequest", 1],
  ["ListSessionsRequest", 1],
  ["ListSpendRequest", 1],
  ["PutAccountRequest", 1],
  ["PutScheduleRequest", 1],
  ["UpdateSessionRequest", 1],

  ["Account", 1],
  ["Attachment", 1],
  ["BrokenStream", 1],
  ["Compaction", 1],
  ["Entry", 1],
  ["ErrorCode", 1],
  ["Fork", 1],
  ["History", 1],
  ["Input", 1],
  ["Period", 1],
  ["Reply", 1],
  ["Schedule", 1],
  ["Summary", 1],
  ["ToolCall", 1],
  ["ToolRecord", 1],
  ["Usage", 1],
]);

/** The fields above that an older sidecar may ignore without harm. No request is refused for one, or for what it holds. */
export const IGNORABLE = new Set(["ServeToolsRequest.brokenStream"]);

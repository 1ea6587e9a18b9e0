package sidecar

import "toolnexus-sidecar/hosts/go/sidecarv1"

// InputEntry is something that the user said, for the Entries of a [History].
func InputEntry(prompt string, attachments ...*Attachment) *Entry {
	return &Entry{Kind: &sidecarv1.Entry_Input{Input: &sidecarv1.Input{Prompt: prompt, Attachments: attachments}}}
}

// ReplyEntry is a reply of the model, for the Entries of a [History]. Each call needs an Id, and a [ToolEntry] after it.
func ReplyEntry(text string, calls ...*ToolCall) *Entry {
	return &Entry{Kind: &sidecarv1.Entry_Reply{Reply: &sidecarv1.Reply{Text: text, ToolCalls: calls}}}
}

// ToolEntry is the result of a call of a [ReplyEntry], such as an [Output]. The tool does not run again.
func ToolEntry(call *ToolCall, result *ToolResult) *Entry {
	return &Entry{Kind: &sidecarv1.Entry_Tool{Tool: &sidecarv1.ToolRecord{Call: call, Result: result}}}
}

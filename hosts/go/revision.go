package sidecar

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

const protoPackage = "toolnexus_sidecar.v1."

// addedIn has the contract revision that added each RPC (by its request, "NameRequest"), each request field
// ("Message.field") and each enum value that a request can hold ("ENUM_VALUE"). A line also covers what could be sent
// inside its part at that revision. What the first release had, at revision 0, is not listed.
var addedIn = map[string]int32{
	"Agent.compaction":                 1,
	"Agent.require_outcome":            1,
	"Agent.settings":                   1,
	"Answer.arguments_json":            1,
	"Answer.message":                   1,
	"Answer.token_name":                1,
	"CarryRequest":                     1,
	"CreateSessionRequest.account":     1,
	"DeleteAccountRequest":             1,
	"DeleteAgentRequest":               1,
	"DeleteScheduleRequest":            1,
	"DeleteToolRequest":                1,
	"DrainToolsRequest":                1,
	"GetAccountRequest":                1,
	"GetAttachmentRequest":             1,
	"GetModelRequestRequest":           1,
	"HandleFilter.last_statuses":       1,
	"HandleFilter.updated_after":       1,
	"IF_BUSY_STEER":                    1,
	"ListAccountsRequest":              1,
	"ListHandlesRequest.include_total": 1,
	"ListSessionsRequest":              1,
	"ListSpendRequest":                 1,
	"PutAccountRequest":                1,
	"PutScheduleRequest":               1,
	"RunRequest.account":               1,
	"RunRequest.attachments":           1,
	"RunRequest.handle_id":             1,
	"RunRequest.history":               1,
	"RunRequest.model":                 1,
	"RunRequest.retry":                 1,
	"RunRequest.settings":              1,
	"ServeToolsRequest.broken_stream":  1,
	"SpawnRequest.account":             1,
	"SpawnRequest.history":             1,
	"StreamRunRequest.include_drafts":  1,
	"Tool.version":                     1,
	"ToolResult.attachments":           1,
	"UpdateSessionRequest":             1,
	"WakeRequest.attachments":          1,
	"WakeRequest.retry":                1,
	"WatchRequest.include_drafts":      1,
}

// ignorable has the fields of addedIn that an older sidecar may ignore without harm. No request is refused for one of
// them, or for what it holds.
var ignorable = map[protoreflect.FullName]bool{
	protoPackage + "Answer.token_name":               true,
	protoPackage + "ServeToolsRequest.broken_stream": true,
}

// A sidecar of the newest revision understands every request.
var newestRevision = slices.Max(slices.Collect(maps.Values(addedIn)))

// A requirement is the revision that a request needs, and the path of the first field that needs it. The path is empty
// where it is the RPC itself that needs the revision.
type requirement struct {
	revision int32
	field    string
}

// refusal is the error for a request whose sidecar has only the given revision.
func (r requirement) refusal(revision int32) error {
	const shortfall = "%s needs contract revision %d, and the sidecar has revision %d: upgrade the sidecar"
	if r.field == "" {
		return invalidRequest("", fmt.Sprintf(shortfall, "this call", r.revision, revision))
	}
	return invalidRequest(r.field, fmt.Sprintf(shortfall+", or leave the field unset", r.field, r.revision, revision))
}

// requirementOf gives the zero requirement for a request that every sidecar understands.
func requirementOf(request any) requirement {
	message, isMessage := request.(proto.Message)
	if !isMessage {
		return requirement{}
	}
	needed := messageRequirement(message.ProtoReflect())
	if revision := revisionOf(message.ProtoReflect().Descriptor()); revision >= needed.revision {
		return requirement{revision: revision}
	}
	// A streamed run's fields have the same names in errors as those of any other run.
	needed.field = strings.TrimPrefix(needed.field, "run.")
	return needed
}

func messageRequirement(message protoreflect.Message) (highest requirement) {
	fields := message.Descriptor().Fields()
	for i := range fields.Len() {
		field := fields.Get(i)
		if !message.Has(field) || ignorable[field.FullName()] {
			continue
		}
		value := message.Get(field)
		if revision := revisionOf(field); revision > highest.revision && !setsNothing(value) {
			highest = requirement{revision, string(field.Name())}
		}
		if inner := contentRequirement(field, value); inner.revision > highest.revision {
			highest = requirement{inner.revision, strings.TrimSuffix(string(field.Name())+"."+inner.field, ".")}
		}
	}
	return highest
}

// contentRequirement is that of the messages or enum values in a field.
func contentRequirement(field protoreflect.FieldDescriptor, value protoreflect.Value) (highest requirement) {
	include := func(kind protoreflect.FieldDescriptor, item protoreflect.Value) {
		var needed requirement
		if kind.Message() != nil {
			needed = messageRequirement(item.Message())
		} else if kind.Enum() != nil {
			if known := kind.Enum().Values().ByNumber(item.Enum()); known != nil {
				needed.revision = revisionOf(known)
			}
		}
		if needed.revision > highest.revision {
			highest = needed
		}
	}
	switch {
	case field.IsMap():
		for _, item := range value.Map().Range {
			include(field.MapValue(), item)
		}
	case field.IsList():
		for i := range value.List().Len() {
			include(field, value.List().Get(i))
		}
	default:
		include(field, value)
	}
	return highest
}

// setsNothing reports a message of options that has none set. Any other message says something even when it is empty:
// an empty History asks for a new handle.
func setsNothing(value protoreflect.Value) bool {
	message, isMessage := value.Interface().(protoreflect.Message)
	if !isMessage {
		return false
	}
	switch options := message.Interface(); options.(type) {
	case *ModelSettings, *Compaction:
		return proto.Size(options) == 0
	}
	return false
}

func revisionOf(part protoreflect.Descriptor) int32 {
	return addedIn[strings.TrimPrefix(string(part.FullName()), protoPackage)]
}

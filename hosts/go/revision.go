package sidecar

import (
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

const protoPackage = "toolnexus_sidecar.v1."

// addedIn has the contract revision that added each request field ("Message.field") and each enum value that a request
// can hold ("ENUM_VALUE"). What the first release had, at revision 0, is not listed.
var addedIn = map[string]int32{
	"Agent.settings":                  1,
	"ModelSettings.temperature":       1,
	"ModelSettings.max_output_tokens": 1,
	"ModelSettings.reasoning_effort":  1,
	"RunRequest.model":                1,
	"RunRequest.settings":             1,
}

// A requirement is the revision that a request needs, and the path of the first field that needs it.
type requirement struct {
	revision int32
	field    string
}

// requirementOf gives the zero requirement for a request that every sidecar understands.
func requirementOf(request any) requirement {
	message, isMessage := request.(proto.Message)
	if !isMessage {
		return requirement{}
	}
	needed := messageRequirement(message.ProtoReflect())
	// A streamed run's fields have the same names in errors as those of any other run.
	needed.field = strings.TrimPrefix(needed.field, "run.")
	return needed
}

func messageRequirement(message protoreflect.Message) (highest requirement) {
	fields := message.Descriptor().Fields()
	for i := range fields.Len() {
		field := fields.Get(i)
		if !message.Has(field) {
			continue
		}
		value := message.Get(field)
		if revision := revisionOf(field); revision > highest.revision && !setsNothing(field, value) {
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

// setsNothing reports an empty message. One in a oneof still says which case was chosen.
func setsNothing(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
	message, isMessage := value.Interface().(protoreflect.Message)
	return isMessage && field.ContainingOneof() == nil && proto.Size(message.Interface()) == 0
}

func revisionOf(part protoreflect.Descriptor) int32 {
	return addedIn[strings.TrimPrefix(string(part.FullName()), protoPackage)]
}

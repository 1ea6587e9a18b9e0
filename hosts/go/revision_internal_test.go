package sidecar

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"toolnexus-sidecar/hosts/go/sidecarv1"
)

// The SHA-256 of the sorted names of all that a request could hold in the first release. It never changes.
const releasedNamesDigest = "65ffa8ca52c1aace07a17d8e15efe92078eef69498e0deaa0ed4c92af6294e19"

// requestNames gives every field and enum value that a request can hold, as addedIn spells them.
func requestNames() map[string]bool {
	names := map[string]bool{}
	add := func(part protoreflect.Descriptor) (isNew bool) {
		name, ours := strings.CutPrefix(string(part.FullName()), protoPackage)
		if isNew = ours && !names[name]; isNew {
			names[name] = true
		}
		return isNew
	}
	var visit func(protoreflect.MessageDescriptor)
	visit = func(message protoreflect.MessageDescriptor) {
		for i := range message.Fields().Len() {
			field := message.Fields().Get(i)
			if add(field) && field.Message() != nil {
				visit(field.Message())
			}
			for j := 0; field.Enum() != nil && j < field.Enum().Values().Len(); j++ {
				add(field.Enum().Values().Get(j))
			}
		}
	}
	for file := range protoregistry.GlobalFiles.RangeFiles {
		for i := range file.Services().Len() {
			methods := file.Services().Get(i).Methods()
			for j := range methods.Len() {
				visit(methods.Get(j).Input())
			}
		}
	}
	return names
}

func TestEveryRequestFieldAndEnumValueIsReleasedOrHasARevision(t *testing.T) {
	names := requestNames()
	for name, revision := range addedIn {
		if !names[name] || revision < 1 {
			t.Errorf("addedIn has %s at revision %d, which is no addition to a request", name, revision)
		}
		delete(names, name)
	}

	digest := sha256.Sum256([]byte(strings.Join(slices.Sorted(maps.Keys(names)), "\n")))

	if got := fmt.Sprintf("%x", digest); got != releasedNamesDigest {
		t.Fatalf("a request field or enum value is new: add it to addedIn (the unlisted names have the digest %s)", got)
	}
}

func TestOneLineCoversAnAdditionWhereverItIsNested(t *testing.T) {
	listed := addedIn
	t.Cleanup(func() { addedIn = listed })
	addedIn = maps.Clone(listed)
	maps.Copy(addedIn, map[string]int32{
		"Tool.idempotent": 2, "IF_BUSY_QUEUE": 3, "HANDLE_STATE_CLOSED": 4, "RunRequest.answer": 5,
	})
	closed := &sidecarv1.HandleFilter{States: []sidecarv1.HandleState{HandleStateIdle.Proto(), HandleStateClosed.Proto()}}

	for _, c := range []struct {
		request any
		want    requirement
	}{
		{&sidecarv1.ServeToolsRequest{Tools: []*sidecarv1.Tool{{Name: "a"}}}, requirement{}},
		{&sidecarv1.ServeToolsRequest{Tools: []*sidecarv1.Tool{{}, {Idempotent: true}}}, requirement{2, "tools.idempotent"}},
		{&sidecarv1.RunRequest{Model: "a", IfBusy: sidecarv1.IfBusy_IF_BUSY_REJECT}, requirement{1, "model"}},
		{&sidecarv1.RunRequest{Model: "a", IfBusy: sidecarv1.IfBusy_IF_BUSY_QUEUE}, requirement{3, "if_busy"}},
		{&sidecarv1.ListHandlesRequest{Filter: closed}, requirement{4, "filter.states"}},
		{&sidecarv1.RunRequest{Input: &sidecarv1.RunRequest_Answer{Answer: &Answer{}}}, requirement{5, "answer"}},
		{(*sidecarv1.RunRequest)(nil), requirement{}},
	} {
		if got := requirementOf(c.request); got != c.want {
			t.Errorf("%v needs %v, want %v", c.request, got, c.want)
		}
	}
}
